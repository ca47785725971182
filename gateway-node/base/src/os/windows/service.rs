//! Windows services: installing this program as one, and running as one.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::windows::io::AsRawHandle;
use std::ptr::null_mut;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use windows_service::service::{
    ServiceAccess, ServiceAction, ServiceActionType, ServiceControl, ServiceControlAccept,
    ServiceErrorControl, ServiceExitCode, ServiceFailureActions, ServiceFailureResetPeriod,
    ServiceInfo, ServiceStartType, ServiceState, ServiceStatus, ServiceType,
};
use windows_service::service_control_handler::{
    self, ServiceControlHandlerResult, ServiceStatusHandle,
};
use windows_service::service_manager::{ServiceManager, ServiceManagerAccess};
use windows_service::{define_windows_service, service_dispatcher};
use windows_sys::Win32::System::Console::{STD_ERROR_HANDLE, SetStdHandle};

use super::checked;

const RESTART_PAUSE: Duration = Duration::from_secs(10);
const STOP_TIME_MAX: Duration = Duration::from_secs(30);

/// The account that Windows keeps for the service. It has no password, and only an ordinary user's rights.
pub fn account(name: &str) -> String {
    format!(r"NT SERVICE\{name}")
}

/// Has Windows run this program with `arguments` from each boot on, and again after a failure.
pub fn install(name: &str, description: &str, arguments: Vec<OsString>) -> Result<()> {
    let info = ServiceInfo {
        name: name.into(),
        display_name: name.into(),
        service_type: ServiceType::OWN_PROCESS,
        start_type: ServiceStartType::AutoStart,
        error_control: ServiceErrorControl::Normal,
        executable_path: env::current_exe()?,
        launch_arguments: arguments,
        dependencies: Vec::new(),
        account_name: Some(account(name).into()),
        account_password: None,
    };
    let access = ServiceAccess::CHANGE_CONFIG | ServiceAccess::START | ServiceAccess::DELETE;
    let service = manager(ServiceManagerAccess::CREATE_SERVICE)?.create_service(&info, access);
    let service = service.map_err(cause)?;
    let restart = ServiceFailureActions {
        reset_period: ServiceFailureResetPeriod::Never,
        reboot_msg: None,
        command: None,
        // The last action is repeated.
        actions: Some(vec![ServiceAction {
            action_type: ServiceActionType::Restart,
            delay: RESTART_PAUSE,
        }]),
    };
    (service.set_description(description))
        .and_then(|()| service.update_failure_actions(restart))
        .inspect_err(|_| _ = service.delete())
        .map_err(cause)
}

/// Stops a service and removes it, if it was installed with `argument`.
pub fn remove(name: &str, argument: &str) -> Result<()> {
    let access = ServiceAccess::QUERY_CONFIG
        | ServiceAccess::QUERY_STATUS
        | ServiceAccess::STOP
        | ServiceAccess::DELETE;
    let service = manager(ServiceManagerAccess::CONNECT)?.open_service(name, access);
    let service = service.map_err(cause)?;
    let command_line = service.query_config().map_err(cause)?.executable_path;
    ensure!(
        command_line.to_string_lossy().contains(argument),
        "it is another program's"
    );
    let deadline = Instant::now() + STOP_TIME_MAX;
    while service.query_status().map_err(cause)?.current_state != ServiceState::Stopped {
        ensure!(Instant::now() < deadline, "it does not stop");
        // One that is starting or stopping refuses.
        _ = service.stop();
        thread::sleep(Duration::from_millis(200));
    }
    service.delete().map_err(cause)
}

fn manager(access: ServiceManagerAccess) -> Result<ServiceManager> {
    let manager = ServiceManager::local_computer(None::<&str>, access);
    manager.map_err(cause).context("it takes an administrator")
}

fn cause(error: windows_service::Error) -> anyhow::Error {
    match error {
        windows_service::Error::Winapi(error) => error.into(),
        error => anyhow!(error),
    }
}

/// This process as a service that Windows has started.
pub struct Running {
    status: ServiceStatusHandle,
    stop: CancellationToken,
}

/// Windows calls `service_main` with no context, on a thread of its own.
static STARTED: Mutex<Option<mpsc::UnboundedSender<Result<Running>>>> = Mutex::new(None);

define_windows_service!(service_main, begin);

fn begin(arguments: Vec<OsString>) {
    let stop = CancellationToken::new();
    let handler = {
        let stop = stop.clone();
        move |control| match control {
            ServiceControl::Stop | ServiceControl::Shutdown => {
                stop.cancel();
                ServiceControlHandlerResult::NoError
            }
            ServiceControl::Interrogate => ServiceControlHandlerResult::NoError,
            _ => ServiceControlHandlerResult::NotImplemented,
        }
    };
    // The first is the service's name.
    let status = service_control_handler::register(&arguments[0], handler);
    if let Some(started) = STARTED.lock().take() {
        _ = started.send(status.map(|status| Running { status, stop }).map_err(cause));
    }
}

impl Running {
    /// Tells Windows that the service runs. It fails in a process that was started otherwise.
    pub async fn connect() -> Result<Self> {
        let (started, mut outcome) = mpsc::unbounded_channel();
        *STARTED.lock() = Some(started.clone());
        thread::spawn(move || {
            // The name is ignored for a process with one service.
            if let Err(error) = service_dispatcher::start("", service_main) {
                _ = started.send(Err(cause(error)));
            }
        });
        let running = outcome.recv().await.context("it was not started")??;
        running.report(ServiceState::Running)?;
        Ok(running)
    }

    pub async fn stop_requested(&self) {
        self.stop.cancelled().await;
    }

    /// Windows may end the process at once. One that ends without this has failed, and is started again.
    pub fn report_stopped(self) -> Result<()> {
        self.report(ServiceState::Stopped)
    }

    fn report(&self, state: ServiceState) -> Result<()> {
        let status = ServiceStatus {
            service_type: ServiceType::OWN_PROCESS,
            current_state: state,
            controls_accepted: match state {
                ServiceState::Running => {
                    ServiceControlAccept::STOP | ServiceControlAccept::SHUTDOWN
                }
                _ => ServiceControlAccept::empty(),
            },
            exit_code: ServiceExitCode::NO_ERROR,
            checkpoint: 0,
            wait_hint: Duration::ZERO,
            process_id: None,
        };
        self.status.set_service_status(status).map_err(cause)
    }
}

/// A service has no standard error. While this lives, it has a pipe for one.
pub struct Stderr {
    _pipe: PipeWriter,
}

impl Stderr {
    pub fn capture() -> io::Result<(Self, PipeReader)> {
        let (reader, pipe) = io::pipe()?;
        // SAFETY: the handle stays open for as long as it is standard error.
        checked(unsafe { SetStdHandle(STD_ERROR_HANDLE, pipe.as_raw_handle()) })?;
        Ok((Self { _pipe: pipe }, reader))
    }
}

impl Drop for Stderr {
    fn drop(&mut self) {
        let _no_writer = io::stderr().lock();
        // SAFETY: null means that there is none.
        unsafe { SetStdHandle(STD_ERROR_HANDLE, null_mut()) };
    }
}
