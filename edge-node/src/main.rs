//! `bsfg-edge`: the edge node for small Linux boxes.

use std::convert::Infallible;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::{io, process::ExitCode};

use bsfg_edge::linux::{self, InstrumentLine, Line, Options};
use clap::{ArgGroup, Parser};

/// Keeps an instrument's facts until a BSFG gateway has committed them.
///
/// Standard input takes one JSON line at a time, and standard output answers each with one: a
/// fact to append, {"op":"fetch"}, {"op":"confirm","offset":N} or {"op":"status"}. A device that
/// was added with `--instrument lines` takes plain text instead. The node goes on forwarding after
/// its input ends, and may be stopped in any way at any moment.
#[derive(Parser)]
#[command(version, group(ArgGroup::new("line").required(true)))]
struct Args {
    /// The provisioning block that `bsfg device add --out` wrote
    #[arg(long, value_name = "FILE")]
    provision: PathBuf,
    /// The file that holds the facts; created if absent
    #[arg(long, value_name = "IMAGE")]
    flash: PathBuf,
    /// Wait for the gateway to dial this TCP address
    #[arg(long, value_name = "ADDR", group = "line")]
    listen: Option<String>,
    /// Reach the gateway over this serial port
    #[arg(long, value_name = "PATH", group = "line")]
    serial: Option<PathBuf>,
    /// Reach the instrument over this serial port, in place of standard input and output
    #[arg(long, value_name = "PATH")]
    instrument: Option<PathBuf>,
    /// The size of the image, if it has to be created
    #[arg(long, value_name = "MIB", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=256))]
    size_mib: u32,
}

fn main() -> ExitCode {
    let Err(error) = run(Args::parse());
    linux::say(error);
    ExitCode::FAILURE
}

fn run(args: Args) -> io::Result<Infallible> {
    let line = match args.serial {
        Some(path) => Line::Serial(path),
        None => Line::Listen(listen(&args.listen.unwrap_or_default())?),
    };
    linux::run(Options {
        provision: args.provision,
        flash: args.flash,
        size_mib: args.size_mib,
        line,
        instrument: match args.instrument {
            Some(path) => InstrumentLine::Serial(path),
            None => InstrumentLine::Streams(
                io::stdin().as_fd().try_clone_to_owned()?,
                io::stdout().as_fd().try_clone_to_owned()?,
            ),
        },
        is_verbose: true,
    })
}

fn listen(address: &str) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
    linux::say(format_args!("listening on {}", listener.local_addr()?));
    Ok(listener)
}
