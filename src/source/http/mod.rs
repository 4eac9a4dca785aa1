//! Taking events over HTTP: listening, the limit on connections, and stopping cleanly.
//!
//! One thread serves every connection, and does nothing that takes long. A worker thread parses bodies and gathers
//! metrics, each queue has a thread that commits, and another thread reloads the settings.

mod answer;
mod body;
mod budget;
mod committer;
mod options;
mod relay;
mod reload;
mod request;
mod routes;
mod verify;
mod worker;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;

use crate::error::Result;
use crate::queue::Opener;
use crate::sys::sockets;
pub use options::Options;
use reload::{LiveSettings, cannot_serve};
pub use reload::{any_verifies, check_config};
pub use request::Kept;
use routes::Routes;

const MAX_HEAD_BYTES: usize = 64 << 10;
/// How often the server looks to see whether it has been told to stop.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub struct Server {
    runtime: Runtime,
    listener: TcpListener,
    routes: Arc<Routes>,
}

impl Server {
    /// Starts the threads. The settings are read again when their files change, and when `reload` is set.
    pub fn start(
        listener: std::net::TcpListener,
        opener: Opener,
        options: Options,
        reload: Arc<AtomicBool>,
    ) -> Result<Self> {
        let settings = LiveSettings::start(opener, &options, reload)?;
        let start = || -> io::Result<Self> {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            listener.set_nonblocking(true)?;
            let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
            Ok(Self {
                runtime,
                listener,
                routes: Arc::new(Routes::new(settings, options)?),
            })
        };
        start().map_err(cannot_serve)
    }

    /// Answers until `stop`, and then finishes the requests that have begun.
    pub fn run(self, stop: &AtomicBool) {
        self.runtime
            .block_on(accept_until(self.listener, &self.routes, stop));
        self.routes.committers.finish();
    }
}

async fn accept_until(listener: TcpListener, routes: &Arc<Routes>, stop: &AtomicBool) {
    let timeout = routes.options.timeout;
    let permits = Arc::new(Semaphore::new(routes.options.max_connections));
    let graceful = GracefulShutdown::new();
    while !stop.load(Ordering::Relaxed) {
        let accepted = tokio::time::timeout(STOP_CHECK_INTERVAL, accept(&listener, &permits)).await;
        let Ok(Some((stream, permit))) = accepted else {
            continue;
        };
        let _ = stream.set_nodelay(true);
        let _ = sockets::set_send_deadline(&stream, timeout);
        let connection = serve_client(stream, routes.clone(), graceful.watcher());
        tokio::spawn(async move {
            connection.await;
            drop(permit);
        });
    }
    drop(listener);
    graceful.shutdown().await;
}

async fn serve_client(stream: TcpStream, routes: Arc<Routes>, watcher: Watcher) {
    let Some(tls) = routes.settings.tls() else {
        return serve_requests(stream, routes, watcher).await;
    };
    let handshake = TlsAcceptor::from(tls).accept(stream);
    if let Ok(Ok(stream)) = tokio::time::timeout(routes.options.timeout, handshake).await {
        serve_requests(stream, routes, watcher).await;
    }
}

async fn serve_requests(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Arc<Routes>,
    watcher: Watcher,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new());
    http.header_read_timeout(routes.options.timeout);
    http.max_buf_size(MAX_HEAD_BYTES);
    // `nc` and some devices close their side as soon as they have sent the request.
    http.half_close(true);
    let service = service_fn(move |request| routes.clone().answer(request));
    let _ = watcher
        .watch(http.serve_connection(TokioIo::new(stream), service))
        .await;
}

/// Past the limit on connections, clients wait in the kernel's queue.
async fn accept(
    listener: &TcpListener,
    permits: &Arc<Semaphore>,
) -> Option<(TcpStream, OwnedSemaphorePermit)> {
    let permit = permits.clone().acquire_owned().await.ok()?;
    match listener.accept().await {
        Ok((stream, _)) => Some((stream, permit)),
        // Most likely no descriptor is free. Waiting for the caller's timeout keeps the next try from coming at once.
        Err(_) => std::future::pending().await,
    }
}
