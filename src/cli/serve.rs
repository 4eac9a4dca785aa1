//! `spool serve`

use std::path::PathBuf;

use super::Context;
use crate::config::{Period, Size};
use crate::error::Result;

/// Take events over HTTP, from sources that can only POST
///
/// POST /queues/NAME[?source=S] is answered with 200 and the ids once the events are on the disk. A JSON or NDJSON body
/// is read as `--format json`, any other as one raw event; ?split_arrays=true is --split-arrays. A request that repeats
/// an Idempotency-Key and its body gets the first answer again, and stores nothing. GET /healthz and GET /metrics are
/// for monitoring. A queue with `verify` in spool.toml takes only signed webhooks. It does not forward:
/// run `spool forward` as well.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool serve
  curl --json '{\"order\": 7}' http://127.0.0.1:8787/queues/orders
  spool serve --listen 0.0.0.0:8787 --token-file /etc/spool/token
  spool serve --listen 0.0.0.0:8443 --tls-cert fullchain.pem --tls-key privkey.pem")]
pub struct Args {
    /// Where to listen; off loopback it needs --token-file, or a queue with `verify`
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8787")]
    listen: String,
    /// Require the token in this file, as `Authorization: Bearer TOKEN`
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Keep this header as a label, under its name in lower case; may be repeated
    #[arg(long, value_name = "NAME")]
    keep_header: Vec<String>,
    /// Keep this parameter of the query as a label; may be repeated
    #[arg(long, value_name = "NAME")]
    keep_query: Vec<String>,
    /// Speak HTTPS, with the certificates in this PEM file, the server's own first
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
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

#[cfg(not(feature = "serve"))]
pub fn run(_args: &Args, _context: &Context) -> Result<()> {
    let message = "this spool was built without the feature `serve`";
    let hint = "build it with `cargo install --locked --path . --features serve`";
    Err(crate::error::Error::usage(message).hint(hint))
}

#[cfg(feature = "serve")]
pub fn run(args: &Args, context: &Context) -> Result<()> {
    server::run(args, context)
}

#[cfg(feature = "serve")]
mod server {
    use std::io;
    use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

    use super::{Args, Context};
    use crate::config::{Layer, Secrets, Settings, setting};
    use crate::error::{Error, Result};
    use crate::net::tls::ServerFiles;
    use crate::source::http::{self, Kept, Options, Server};
    use crate::sys::signals;

    const MAX_BODY_BYTES: u64 = 1 << 30;

    pub fn run(args: &Args, context: &Context) -> Result<()> {
        let addresses = addresses(args)?;
        let options = options(args, context, &addresses)?;
        let scheme = if options.tls.is_some() {
            "https"
        } else {
            "http"
        };
        let opener = context.opener()?;
        http::check_config(&opener, context.queue.as_ref())?;
        let is_guarded =
            options.token.is_some() || http::any_verifies(&opener.config, context.queue.as_ref());
        if options.is_off_loopback && !is_guarded {
            let message = format!(
                "{} is not loopback, so anybody could send events",
                args.listen
            );
            return Err(Error::usage(message).hint("give --token-file, or set verify for a queue"));
        }
        if let Some(name) = &context.queue {
            opener.create_queue(name)?;
        } else {
            opener.create()?;
        }
        let stop = signals::stop_flag()?;
        let reload = signals::reload_flag()?;
        let cannot_listen = |cause: io::Error| {
            Error::failed(format!("cannot listen on {}: {cause}", args.listen)).caused_by(cause)
        };
        let listener = TcpListener::bind(addresses.as_slice()).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let server = Server::start(listener, opener, options, reload)?;
        context.console.summary(
            &serde_json::json!({ "listening": address }),
            &format!("listening on {scheme}://{address}"),
        );
        server.run(&stop);
        Ok(())
    }

    fn options(args: &Args, context: &Context, addresses: &[SocketAddr]) -> Result<Options> {
        if args.max_body.0 > MAX_BODY_BYTES {
            return Err(Error::usage("--max-body: it can be at most 1GiB"));
        }
        let flags = Layer::default()
            .with_flag(&setting::TOKEN_FILE, args.token_file.clone())
            .with_flag(&setting::TIMEOUT, Some(args.timeout));
        let token_settings = Settings::default().with_flags(&flags);
        token_settings.check()?;
        let tls = args.tls_cert.clone().zip(args.tls_key.clone());
        Ok(Options {
            token: token_settings.token(&mut Secrets::default())?,
            token_settings,
            config_file: context.config.clone(),
            only_queue: context.queue.clone(),
            is_off_loopback: addresses.iter().any(|address| !address.ip().is_loopback()),
            tls: tls.map(|(certificate, key)| ServerFiles { certificate, key }),
            kept: Kept::new(&args.keep_header, &args.keep_query)?,
            max_body_bytes: args.max_body.0 as usize,
            max_connections: args.max_connections.into(),
            timeout: args.timeout.0,
        })
    }

    fn addresses(args: &Args) -> Result<Vec<SocketAddr>> {
        let addresses = args.listen.to_socket_addrs().map_err(|cause| {
            Error::usage(format!("--listen: {cause}"))
                .hint("write it like 127.0.0.1:8787")
                .caused_by(cause)
        })?;
        Ok(addresses.collect())
    }
}
