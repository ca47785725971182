//! A network cable that can be pulled: it passes one dialler's datagrams on, or drops them.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

pub struct Cable {
    pub address: SocketAddr,
    is_cut: Arc<AtomicBool>,
    _relay: AbortOnDropHandle<()>,
}

impl Cable {
    pub async fn to(listener: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, is_cut) = (socket.local_addr()?, Arc::<AtomicBool>::default());
        let relay = tokio::spawn(relay(socket, listener, is_cut.clone()));
        Ok(Self {
            address,
            is_cut,
            _relay: AbortOnDropHandle::new(relay),
        })
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Ordering::SeqCst);
    }
}

async fn relay(socket: UdpSocket, listener: SocketAddr, is_cut: Arc<AtomicBool>) {
    let (mut datagram, mut dialler) = (vec![0; 1 << 16], None);
    while let Ok((len, from)) = socket.recv_from(&mut datagram).await {
        let to = if from == listener {
            dialler
        } else {
            dialler = Some(from);
            Some(listener)
        };
        if let Some(to) = to.filter(|_| !is_cut.load(Ordering::SeqCst)) {
            // One that cannot be sent is lost, as on any network.
            let _ = socket.send_to(&datagram[..len], to).await;
        }
    }
}
