//! Linux.

pub mod access;
pub mod child;
pub mod open;
pub mod pipe;
pub mod socket;
pub mod stop;
pub mod writers;

use nix::unistd::{Uid, User};
use rustix::process::{Resource, getrlimit};

/// To be called first in `main`.
pub fn start() {
    child::become_tied_program();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_name_services();
}

/// A static glibc would load the modules that `nsswitch.conf` names, and crash on those of another
/// version. The two that it has built in need none.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code)]
fn use_built_in_name_services() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"passwd", c"files"), (c"hosts", c"files dns")] {
        // SAFETY: both are C strings, and no other thread has been started.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

pub fn descriptors_max() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// A local user's name, or `uid:N` for one whom the system does not know.
pub async fn user_name(uid: u32) -> String {
    // The look-up may ask a directory server.
    match tokio::task::spawn_blocking(move || User::from_uid(uid.into())).await {
        Ok(Ok(Some(user))) => user.name,
        _ => format!("uid:{uid}"),
    }
}

pub async fn own_user_name() -> String {
    user_name(Uid::current().as_raw()).await
}
