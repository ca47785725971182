//! `bsfg console`: a read-only web page about the zone and its site, on loopback.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::Context as _;
use bsfg_base::os::stop;
use bsfg_base::random;
use tokio::net::TcpListener;

use crate::console::Console;
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let console = Console::start(context).await?;
    let address = (Ipv4Addr::LOCALHOST, args.port.unwrap_or(0));
    let listener = TcpListener::bind(address)
        .await
        .context("cannot open the console's port")?;
    let stop = stop::requested()?;
    let token = hex::encode(random::<16>());
    writeln!(io::stdout(), "http://{}/{token}/", listener.local_addr()?)?;
    eprintln!("Whoever has that address can read the zone's facts, until Ctrl-C.");
    tokio::select! {
        () = console.serve(listener, &token) => {}
        () = stop => {}
    }
    Ok(ExitCode::SUCCESS)
}
