//! Connecting, starting TLS, and logging in.

use std::io;

use aws_lc_rs::rsa::{OAEP_SHA1_MGF1SHA1, OaepPublicEncryptingKey, PublicEncryptingKey};
use mysql_common::constants::{CapabilityFlags, UTF8MB4_GENERAL_CI};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{
    AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest,
};
use mysql_common::proto::MySerialize;
use mysql_common::scramble::{scramble_native, scramble_sha256};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConnection, StreamOwned};

use super::settings::{MySqlHost, MysqlSettings, Tls};
use super::wire::{END, Error, MAX_PACKET_BYTES, OK, Stream, Wire, malformed};
use crate::database::deadline::run_until;
use crate::net::connect::{Resolver, host_of};
use crate::sys::timed_socket::{Deadline, connect_local};

/// The packets of `caching_sha2_password`.
const MORE: u8 = 0x01;
const ASK_FOR_KEY: u8 = 0x02;
const PASSWORD_IS_CACHED: u8 = 0x03;
const PASSWORD_IS_NEEDED: u8 = 0x04;

/// Leaves out several statements at once, and letting the server ask for local files.
const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_PROTOCOL_41
    .union(CapabilityFlags::CLIENT_LONG_PASSWORD)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH)
    .union(CapabilityFlags::CLIENT_CONNECT_WITH_DB);

/// Who else could read what is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Privacy {
    None,
    /// TLS, with a server that may be an impostor.
    Encrypted,
    /// TLS with a certificate that was checked, or a socket.
    Assured,
}

fn refuse(why: impl Into<String>) -> Error {
    io::Error::other(why.into()).into()
}

pub fn connect(settings: &MysqlSettings, deadline: &Deadline) -> Result<Wire, Error> {
    let (stream, mut privacy): (Box<dyn Stream>, Privacy) = match &settings.place {
        MySqlHost::Socket(path) => {
            let path = path.clone();
            let socket = run_until(deadline.get(), move || connect_local(&path))?;
            let socket = socket.ok_or(io::Error::from(io::ErrorKind::TimedOut))??;
            (Box::new(deadline.limit(socket)), Privacy::Assured)
        }
        MySqlHost::Network(host, port) => {
            let socket = Resolver::default().connect(&host_of(host), *port, deadline.get())?;
            socket.set_nodelay(true)?;
            (Box::new(deadline.limit(socket)), Privacy::None)
        }
    };
    let mut wire = Wire::new(stream);
    let packet = wire.receive()?;
    let greeting: HandshakePacket<'_> = ParseBuf(&packet).parse(()).map_err(|_| malformed())?;
    let mut capabilities = CAPABILITIES;
    if let Some(tls) = &settings.tls {
        if greeting
            .capabilities()
            .contains(CapabilityFlags::CLIENT_SSL)
        {
            capabilities |= CapabilityFlags::CLIENT_SSL;
            privacy = start_tls(&mut wire, capabilities, tls)?;
        } else if tls.is_required {
            return Err(refuse("the server does not offer TLS"));
        }
    }
    let plugin = match greeting.auth_plugin() {
        Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
        _ => AuthPlugin::MysqlNativePassword,
    };
    let nonce = greeting.nonce();
    let response = HandshakeResponse::new(
        Some(proof(&plugin, &nonce, &settings.password, privacy)?),
        // Any version that has utf8mb4.
        (5, 7, 0),
        Some(settings.user.as_bytes()),
        Some(settings.database.as_bytes()),
        Some(plugin),
        capabilities,
        None,
        MAX_PACKET_BYTES,
    );
    wire.send(&serialized(&response))?;
    authenticate(&mut wire, nonce, &settings.password, privacy)?;
    Ok(wire)
}

fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

fn start_tls(wire: &mut Wire, capabilities: CapabilityFlags, tls: &Tls) -> Result<Privacy, Error> {
    let request = SslRequest::new(capabilities, MAX_PACKET_BYTES, UTF8MB4_GENERAL_CI as u8);
    wire.send(&serialized(&request))?;
    wire.wrap(|mut stream| {
        let mut session = ClientConnection::new(tls.config.clone(), tls.server_name.clone())
            .map_err(io::Error::other)?;
        session.complete_io(&mut stream)?;
        Ok(Box::new(StreamOwned::new(session, stream)))
    })?;
    Ok(if tls.is_verified {
        Privacy::Assured
    } else {
        Privacy::Encrypted
    })
}

/// What shows the server that we know the password.
fn proof(
    plugin: &AuthPlugin<'_>,
    nonce: &[u8],
    password: &[u8],
    privacy: Privacy,
) -> Result<Vec<u8>, Error> {
    let scrambled = match plugin {
        AuthPlugin::MysqlNativePassword => scramble_native(nonce, password).map(Vec::from),
        AuthPlugin::CachingSha2Password => scramble_sha256(nonce, password).map(Vec::from),
        AuthPlugin::MysqlClearPassword if privacy == Privacy::Assured => {
            Some([password, b"\0"].concat())
        }
        AuthPlugin::MysqlClearPassword => {
            return Err(refuse(
                "the server asks for the password in clear, which needs sslmode=verify-full",
            ));
        }
        other => {
            let name = String::from_utf8_lossy(other.as_bytes());
            return Err(refuse(format!("the login method {name} is not supported")));
        }
    };
    Ok(scrambled.unwrap_or_default())
}

/// Answers the server until it lets us in.
fn authenticate(
    wire: &mut Wire,
    mut nonce: Vec<u8>,
    password: &[u8],
    privacy: Privacy,
) -> Result<(), Error> {
    // No login takes more steps than these.
    for _ in 0..8 {
        let packet = wire.receive()?;
        let reply = match packet.as_slice() {
            [OK, ..] => return Ok(()),
            [END, ..] => {
                let switch: AuthSwitchRequest<'_> = ParseBuf(&packet).parse(())?;
                nonce = switch.plugin_data().to_vec();
                proof(&switch.auth_plugin(), &nonce, password, privacy)?
            }
            [MORE, PASSWORD_IS_CACHED] => continue,
            [MORE, PASSWORD_IS_NEEDED] if privacy == Privacy::None => vec![ASK_FOR_KEY],
            [MORE, PASSWORD_IS_NEEDED] => [password, b"\0"].concat(),
            [MORE, key @ ..] => encrypted(password, &nonce, key).ok_or_else(|| {
                refuse("the password cannot be encrypted with the server's key; use TLS")
            })?,
            _ => break,
        };
        wire.send(&reply)?;
    }
    Err(malformed())
}

fn encrypted(password: &[u8], nonce: &[u8], key_pem: &[u8]) -> Option<Vec<u8>> {
    let der = SubjectPublicKeyInfoDer::from_pem_slice(key_pem).ok()?;
    let key = OaepPublicEncryptingKey::new(PublicEncryptingKey::from_der(&der).ok()?).ok()?;
    let terminated = password.iter().chain(&[0]);
    let masked: Vec<u8> = terminated
        .zip(nonce.iter().cycle())
        .map(|(byte, mask)| byte ^ mask)
        .collect();
    let mut buffer = vec![0; key.ciphertext_size()];
    let encrypted = key.encrypt(&OAEP_SHA1_MGF1SHA1, &masked, &mut buffer, None);
    Some(encrypted.ok()?.to_vec())
}
