//! `spool serve`

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;

use super::Context;
use crate::config::{Layer, Period, Secrets, Settings, Size};
use crate::error::{Error, Result};
use crate::source::http::{self, Options};
use crate::sys::signals::stop_flag;

/// Take events over HTTP, from sources that can only POST
///
/// POST /queues/NAME[?source=S] is answered with 200 and the ids once the events are on the disk. A JSON or NDJSON body
/// is read as `--format json`, any other as one raw event. GET /healthz and GET /metrics are for monitoring. It does not
/// forward: run `spool forward` as well.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool serve
  curl --json '{\"order\": 7}' http://127.0.0.1:8787/queues/orders
  spool serve --listen 0.0.0.0:8787 --token-file /etc/spool/token")]
pub struct Args {
    /// Where to listen; off loopback it needs --token-file
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8787")]
    listen: String,
    /// Require the token in this file, as `Authorization: Bearer TOKEN`
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The largest body
    #[arg(long, value_name = "SIZE", default_value = "16MiB")]
    max_body: Size,
    /// The most connections at once; further ones wait
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,
    /// How long a client has to send a request's head, and again for its body
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    timeout: Period,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let flags = Layer {
        token_file: args.token_file.clone(),
        timeout: Some(args.timeout),
        ..Layer::default()
    };
    let token = Settings::default()
        .with_flags(&flags)?
        .token(&mut Secrets::default())?;
    let addresses = args.listen.to_socket_addrs().map_err(|why| {
        Error::usage(format!("--listen: {why}")).hint("write it like 127.0.0.1:8787")
    })?;
    let addresses: Vec<SocketAddr> = addresses.collect();
    if token.is_none() && !addresses.iter().all(|address| address.ip().is_loopback()) {
        return Err(Error::usage(format!(
            "{} is not loopback, so anybody could send events",
            args.listen
        ))
        .hint("give --token-file"));
    }
    if args.max_body.0 > 1 << 30 {
        return Err(Error::usage("--max-body: it can be at most 1GiB"));
    }
    let opener = context.opener()?;
    match &context.queue {
        Some(name) => drop(opener.create_queue(name)?),
        None => drop(opener.create()?),
    }
    let stop = stop_flag()?;
    let cannot_listen =
        |why: std::io::Error| Error::failed(format!("cannot listen on {}: {why}", args.listen));
    let listener = TcpListener::bind(&addresses[..]).map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    context.console.summary(
        &serde_json::json!({ "listening": address }),
        &format!("listening on http://{address}"),
    );
    let options: Options = Options {
        token,
        only_queue: context.queue.clone(),
        max_body_bytes: args.max_body.0 as usize,
        max_connections: args.max_connections.into(),
        timeout: args.timeout.0,
    };
    http::serve(listener, opener, options, &stop)
}
