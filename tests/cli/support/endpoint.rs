//! An HTTP server on loopback that answers as a test says.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    /// The first line.
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    pub was_taken: bool,
}

impl Request {
    pub fn values(&self) -> Vec<Value> {
        let values = serde_json::Deserializer::from_slice(&self.body)
            .into_iter::<Value>()
            .map_while(Result::ok);
        values
            .flat_map(|value| value.as_array().cloned().unwrap_or(vec![value]))
            .collect()
    }

    pub fn numbers(&self) -> Vec<u64> {
        self.values()
            .iter()
            .filter_map(|value| value["n"].as_u64())
            .collect()
    }

    pub fn has_any(&self, numbers: &[u64]) -> bool {
        self.numbers().iter().any(|n| numbers.contains(n))
    }
}

pub enum Reply {
    /// A status, header lines, and a body.
    With(u16, String, String),
    Close,
    Stall,
    /// Sends a byte of a header now and then, for ever.
    Trickle,
}

impl From<u16> for Reply {
    fn from(status: u16) -> Self {
        Self::With(status, String::new(), format!("said {status}"))
    }
}

type Handler = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    handler: Arc<Mutex<Handler>>,
    log: Arc<Mutex<Vec<Request>>>,
}

impl Endpoint {
    pub fn new<R: Into<Reply>>(handler: impl Fn(&Request) -> R + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let handler: Handler = Arc::new(move |request| handler(request).into());
        let endpoint = Self {
            address: listener.local_addr().unwrap(),
            handler: Arc::new(Mutex::new(handler)),
            log: Arc::default(),
        };
        let server = endpoint.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.talk(&stream));
            }
        });
        endpoint
    }

    pub fn rejecting(bad: &'static [u64]) -> Self {
        Self::new(move |request| if request.has_any(bad) { 400 } else { 200 })
    }

    pub fn answer<R: Into<Reply>>(&self, handler: impl Fn(&Request) -> R + Send + Sync + 'static) {
        *self.handler.lock().unwrap() = Arc::new(move |request| handler(request).into());
    }

    fn talk(&self, mut stream: &TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let mut lines = reader
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let target = lines.next()?;
            let header = |line: String| {
                line.split_once(": ")
                    .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            };
            let headers: HashMap<_, _> = lines.filter_map(header).collect();
            let mut body = vec![
                0;
                headers
                    .get("content-length")
                    .map_or(0, |len| len.parse().unwrap())
            ];
            reader.read_exact(&mut body).ok()?;
            let request = Request {
                target,
                headers,
                body,
                was_taken: false,
            };
            let handler = self.handler.lock().unwrap().clone();
            let reply = handler(&request);
            self.log.lock().unwrap().push(Request {
                was_taken: matches!(reply, Reply::With(200..300, ..)),
                ..request
            });
            match reply {
                Reply::With(status, headers, body) => {
                    let answer = format!(
                        "HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}",
                        body.len()
                    );
                    stream.write_all(answer.as_bytes()).ok()?;
                }
                Reply::Close => return None,
                Reply::Stall => return reader.read(&mut [0]).ok().map(drop),
                Reply::Trickle => {
                    for byte in b"HTTP/1.1 200 OK\r\nX: "
                        .iter()
                        .chain(std::iter::repeat(&b'x'))
                    {
                        stream.write_all(&[*byte]).ok()?;
                        std::thread::sleep(Duration::from_millis(30));
                    }
                }
            }
        }
    }

    /// The setting that sends here.
    pub fn to(&self) -> String {
        format!("to = 'http://{}/in'\n", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().unwrap().clone()
    }

    /// The numbers of the events that it answered with success, in order.
    pub fn taken(&self) -> Vec<u64> {
        self.log
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.was_taken)
            .flat_map(Request::numbers)
            .collect()
    }
}

/// A port of ours on which nothing listens, for as long as the descriptor is kept.
pub fn closed_port() -> (OwnedFd, u16) {
    use rustix::net::{AddressFamily, SocketFlags, SocketType};
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )
    .unwrap();
    // So that a server can take the port over while nothing else is given it.
    rustix::net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    rustix::net::bind(&socket, &"127.0.0.1:0".parse::<SocketAddr>().unwrap()).unwrap();
    let address = SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
    (socket, address.port())
}
