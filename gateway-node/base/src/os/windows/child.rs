//! Child processes that end when their parent does, even if it is killed. Windows does that with jobs.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle, RawHandle};
use std::process::Command;
use std::ptr::null;
use std::sync::LazyLock;

use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::checked;

struct Job(OwnedHandle);

impl Job {
    /// Whatever the process starts from now on is in the job too.
    fn around(process: RawHandle) -> io::Result<Self> {
        // SAFETY: the call gives a new handle, or null.
        let job = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(null(), null())) };
        let job = OwnedHandle::try_from(job).map_err(|_| io::Error::last_os_error())?;
        // SAFETY: the call checks both handles.
        checked(unsafe { AssignProcessToJobObject(job.as_raw_handle(), process) })?;
        Ok(Self(job))
    }

    fn kill_on_close(self) -> io::Result<Self> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits));
        let (job, limits) = (self.0.as_raw_handle(), (&raw const limits).cast());
        // SAFETY: `limits` is of the type and the size that `class` calls for.
        checked(unsafe { SetInformationJobObject(job, class, limits, size as u32) })?;
        Ok(self)
    }
}

/// A program and its arguments. It is killed when this process ends.
pub fn tied(words: &[impl AsRef<OsStr>]) -> Command {
    // Only the end of the process closes it. Under a job that allows no other, children are not tied.
    static OWN_JOB: LazyLock<io::Result<Job>> = LazyLock::new(|| {
        // SAFETY: the call only gives a constant.
        Job::around(unsafe { GetCurrentProcess() })?.kill_on_close()
    });
    LazyLock::force(&OWN_JOB);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// A child, and whatever it starts. They are killed when this is dropped.
pub struct Group(Option<Job>);

impl Group {
    /// To be called on the leader's command.
    pub fn prepare(command: &mut tokio::process::Command) -> &mut tokio::process::Command {
        command
    }

    pub fn of(leader: &tokio::process::Child) -> Self {
        Self(leader.raw_handle().and_then(|it| Job::around(it).ok()))
    }

    /// Lets them live on.
    pub fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(Job(job)) = &self.0 {
            // SAFETY: the handle is open.
            unsafe { TerminateJobObject(job.as_raw_handle(), 1) };
        }
    }
}
