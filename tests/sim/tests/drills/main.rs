//! Ways in which store-and-forward products fail in the field, on simulated media and networks.

mod bench;
mod damage;
mod power_cuts;
