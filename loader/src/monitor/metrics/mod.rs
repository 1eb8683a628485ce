//! `warpshim metrics`: the jobs' figures for Prometheus, once or over HTTP.

mod families;
mod pods;
mod server;

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use warpshim_ledger::nvml::Nvml;

use super::survey::Survey;
use super::{DirectoryOption, usage};

const PORT: u16 = 9747;
/// An ended job stays on the page for so many seconds, so that its last figures are scraped.
const AFTERLIFE: u64 = 600;

#[derive(clap::Args)]
pub struct MetricsArguments {
    /// Serve /metrics instead of printing once. A bare port, or nothing (9747), is on loopback;
    /// 0.0.0.0:9747 is on every interface
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "", value_parser = address)]
    listen: Option<SocketAddr>,

    #[command(flatten)]
    place: DirectoryOption,
}

pub fn metrics(arguments: &MetricsArguments) -> Result<()> {
    let (nvml, containers) = (Nvml::start(), Mutex::new(pods::Containers::default()));
    // An administrator may make the shared directory after the server has started.
    let page = || {
        let directory = arguments.place.directory()?;
        let (survey, usage) = (Survey::take(&directory, nvml.as_ref())?, usage::read(&directory)?);
        let mut containers = containers.lock().unwrap_or_else(PoisonError::into_inner);
        containers.refresh();
        families::encode(&survey, &usage, &containers)
    };
    let first = page()?;
    let Some(address) = arguments.listen else {
        return Ok(io::stdout().write_all(first.as_bytes())?);
    };
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    writeln!(io::stdout(), "Serving http://{}/metrics", listener.local_addr()?)?;
    server::serve(&listener, page)
}

/// Only an address that is written out leaves the machine.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let port = if text.is_empty() { Ok(PORT) } else { text.trim_start_matches(':').parse() };
    let on_loopback = port.ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let host = || text.parse::<IpAddr>().ok().map(|host| (host, PORT).into());
    host()
        .or(on_loopback)
        .or_else(|| text.to_socket_addrs().ok()?.next())
        .ok_or("expected a port, an address or both, such as 9747 or 0.0.0.0:9747")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_on_loopback_unless_a_host_is_written() {
        for (text, meaning) in [
            ("", "127.0.0.1:9747"),
            (" 80 ", "127.0.0.1:80"),
            (":80", "127.0.0.1:80"),
            ("0.0.0.0", "0.0.0.0:9747"),
            ("::1", "[::1]:9747"),
            ("[::]:80", "[::]:80"),
        ] {
            assert_eq!(address(text).unwrap().to_string(), meaning);
        }
        assert!(address("65536").is_err());
    }
}
