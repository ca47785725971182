//! Ways in which store-and-forward products fail in the field, on simulated media and networks.

mod bench;
mod consumers;
mod damage;
mod evidence;
mod formats;
mod healing;
mod history;
mod holds;
mod network;
mod power_cuts;
mod remains;
mod rollback;
mod room;
mod routes;
mod seeds;
mod sites;
mod storage;
mod trickle;
