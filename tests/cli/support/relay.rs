//! A connection to a server that goes wrong at a chosen word.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    /// The server gets the word, and the connection is closed in place of its answer.
    LoseAnswer,
    /// The server gets the word, and nothing more is heard of it.
    Silence,
}

/// Returns the port that leads to `server_port`.
pub fn start_relay(server_port: u16, word: &'static str, mishap: Mishap) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
            thread::spawn(move || relay(&client, &server, word, mishap));
        }
    });
    port
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, word: &str, mishap: Mishap) {
    let is_word_sent = std::sync::OnceLock::new();
    thread::scope(|scope| {
        let is_word_sent = &is_word_sent;
        scope.spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = server.read(&mut buffer) {
                if is_word_sent.get().is_none() {
                    let _ = client.write_all(&buffer[..length]);
                } else if mishap == Mishap::LoseAnswer {
                    break;
                }
            }
            let _ = client.shutdown(Shutdown::Both);
        });
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            if memchr::memmem::find(&buffer[..length], word.as_bytes()).is_some() {
                let _ = is_word_sent.set(());
            }
            let _ = server.write_all(&buffer[..length]);
        }
        let _ = server.shutdown(Shutdown::Both);
    });
}
