//! Opens a serial port.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, ControlModes, InputModes, OptionalActions};

use crate::Parity;

/// Raw, with one stop bit and no flow control. A byte with a framing or parity error reads as zero.
pub fn open(path: &Path, baud: u32, (data_bits, parity): (u8, Parity)) -> io::Result<OwnedFd> {
    // Opened without waiting for a carrier, which three wires never bring.
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let port = rustix::fs::open(path, flags, Mode::empty())?;
    let mut settings = termios::tcgetattr(&port)?;
    settings.make_raw();
    settings.set_speed(baud)?;
    let control = &mut settings.control_modes;
    *control -= ControlModes::CRTSCTS | ControlModes::CSTOPB | ControlModes::CSIZE;
    *control |= ControlModes::CLOCAL | ControlModes::CREAD;
    *control |= match data_bits {
        7 => ControlModes::CS7,
        _ => ControlModes::CS8,
    };
    control.set(ControlModes::PARENB, parity != Parity::None);
    control.set(ControlModes::PARODD, parity == Parity::Odd);
    settings.input_modes -= InputModes::IXOFF | InputModes::IGNPAR;
    settings.input_modes |= InputModes::INPCK;
    // What came before was read with other settings, so it goes.
    termios::tcsetattr(&port, OptionalActions::Flush, &settings)?;
    rustix::fs::fcntl_setfl(&port, OFlags::empty())?;
    Ok(port)
}
