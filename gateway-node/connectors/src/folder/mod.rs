//! The `folder` input and output.

mod archive;
mod ledger;
mod listing;
mod reading;
mod watch;

pub use self::archive::Archive;
pub use self::watch::Watch;

/// A share may hang, so every call to the file system is made on a thread that may block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .expect("it does not panic")
}
