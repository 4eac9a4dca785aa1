//! What lapin runs on: one thread for the whole process, and connections that are made here.
//!
//! lapin takes the type of a connection from its reactor. With this one it takes any, so `amqps` has the same TLS and
//! the same checks of a certificate as every other output.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_compat::Compat;
use async_rs::Tokio;
use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use futures_io::{AsyncRead, AsyncWrite};
use futures_util::{Stream, future};

pub type Runtime = async_rs::Runtime<RuntimeParts<Tokio, Timers>>;

/// A socket, with or without TLS.
pub trait Duplex: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}

impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Duplex for T {}

/// Its thread keeps idle connections alive, with heartbeats.
pub fn shared() -> io::Result<Runtime> {
    static SHARED: Mutex<Option<Runtime>> = Mutex::new(None);
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(runtime) = &*shared {
        return Ok(runtime.clone());
    }
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let tokio = Tokio::default().with_runtime(builder.worker_threads(1).enable_all().build()?);
    let parts = RuntimeParts::new(tokio.clone(), Timers(tokio));
    Ok(shared.insert(Runtime::new(parts)).clone())
}

/// A reactor that keeps time, and opens nothing.
#[derive(Clone, Debug)]
pub struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Compat<Box<dyn Duplex>>;
    type Sleep = tokio::time::Sleep;

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn register<H: Read + Write + Send + 'static>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Self::TcpStream, _>(ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Self::TcpStream>> + Send + 'static {
        future::err(ErrorKind::Unsupported.into())
    }
}
