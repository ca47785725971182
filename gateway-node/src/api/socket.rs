//! The Unix socket in a zone's folder.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixSocket, UnixStream};

use crate::config::SOCKET_FILE;

/// A path to the socket that fits a socket address, which holds only about 100 bytes.
struct Address {
    path: PathBuf,
    _folder: Option<File>,
}

impl Address {
    fn of(dir: &Path) -> io::Result<Self> {
        let path = dir.join(SOCKET_FILE);
        if SocketAddr::from_pathname(&path).is_ok() {
            return Ok(Self {
                path,
                _folder: None,
            });
        }
        let folder = File::open(dir)?;
        let path = format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd()).into();
        Ok(Self {
            path,
            _folder: Some(folder),
        })
    }
}

pub async fn connect(dir: &Path) -> io::Result<UnixStream> {
    let address = Address::of(dir)?;
    UnixStream::connect(&address.path).await
}

/// Listens in `dir`. The caller holds the zone's lock, so a socket that is there is a dead one.
pub fn bind(dir: &Path) -> io::Result<UnixListener> {
    let address = Address::of(dir)?;
    match fs::remove_file(&address.path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(&address.path)?;
    // Before listening, so that nobody gets in under a loose umask.
    fs::set_permissions(&address.path, Permissions::from_mode(0o660))?;
    socket.listen(1024)
}
