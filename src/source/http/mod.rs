//! HTTP intake: listening, the limits on connections, and stopping cleanly.

mod committer;
mod routes;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::QueueName;
use crate::error::{Error, Result};
use crate::queue::Opener;
use routes::Routes;

const MAX_HEAD_BYTES: usize = 64 << 10;
/// How often the server looks to see whether it has been told to stop.
const NAP: Duration = Duration::from_millis(50);

pub struct Options {
    pub token: Option<String>,
    /// The one queue that takes events, if not all do.
    pub only_queue: Option<QueueName>,
    pub max_body_bytes: usize,
    pub max_connections: usize,
    /// How long a client has for a request's head, for its body, and to take the answer.
    pub timeout: Duration,
}

/// Answers until `stop`, and then finishes the requests that have begun.
pub fn serve(
    listener: std::net::TcpListener,
    opener: Opener,
    options: Options,
    stop: &AtomicBool,
) -> Result<()> {
    let routes = Arc::new(Routes::new(opener, options));
    let run = || -> std::io::Result<()> {
        listener.set_nonblocking(true)?;
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(async {
                accept_until(TcpListener::from_std(listener)?, &routes, stop).await;
                Ok(())
            })
    };
    let outcome = run().map_err(|cause| Error::failed(format!("cannot serve: {cause}")));
    routes.committers.finish();
    outcome
}

async fn accept_until(listener: TcpListener, routes: &Arc<Routes>, stop: &AtomicBool) {
    let seats = Arc::new(Semaphore::new(routes.options.max_connections));
    let graceful = GracefulShutdown::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(routes.options.timeout)
        .max_buf_size(MAX_HEAD_BYTES);
    // `nc` and some devices close their side as soon as they have sent the request.
    http.half_close(true);
    while !stop.load(Ordering::Relaxed) {
        let Ok(Some((stream, seat))) = tokio::time::timeout(NAP, accept(&listener, &seats)).await
        else {
            continue;
        };
        let _ = stream.set_nodelay(true);
        let _ = rustix::net::sockopt::set_tcp_user_timeout(
            &stream,
            routes.options.timeout.as_millis().min(1 << 30) as u32,
        );
        let routes = routes.clone();
        let service = service_fn(move |request| routes.clone().answer(request));
        let connection = graceful.watch(http.serve_connection(TokioIo::new(stream), service));
        tokio::spawn(async move {
            let _ = connection.await;
            drop(seat);
        });
    }
    drop(listener);
    graceful.shutdown().await;
}

/// Past the limit, clients wait in the kernel's queue.
async fn accept(
    listener: &TcpListener,
    seats: &Arc<Semaphore>,
) -> Option<(TcpStream, OwnedSemaphorePermit)> {
    let seat = seats.clone().acquire_owned().await.ok()?;
    match listener.accept().await {
        Ok((stream, _)) => Some((stream, seat)),
        // Most likely there is no descriptor left just now, so asking again at once would spin.
        Err(_) => std::future::pending().await,
    }
}
