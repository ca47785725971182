//! Files, sockets and users, as the operating system has them.

pub mod child;
pub mod descriptors;
pub mod files;
pub mod pipe;
pub mod places;
pub mod socket;
pub mod tcp;

use nix::unistd::User;

/// A local user's name, or `uid:N` for one whom the system does not know.
pub async fn user_name(uid: u32) -> String {
    // The look-up may ask a directory server.
    match tokio::task::spawn_blocking(move || User::from_uid(uid.into())).await {
        Ok(Ok(Some(user))) => user.name,
        _ => format!("uid:{uid}"),
    }
}
