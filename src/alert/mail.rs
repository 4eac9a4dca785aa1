//! Sending an alert by SMTP.

use std::time::Duration;

use lettre::Message;
use lettre::address::Envelope;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{CertificateStore, SmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use url::Url;

use super::Alert;
use crate::config::{Key, Secrets, Settings, setting};
use crate::error::{self, Error, Result};
use crate::event::escape;
use crate::net::tls::{self, Scrutiny, Trust};
use crate::sys::process;

/// Checks the settings without connecting.
pub fn check_settings(settings: &Settings) -> Result<()> {
    for address in settings.list(&setting::ALERT_EMAIL) {
        mailbox(settings, &setting::ALERT_EMAIL, address)?;
    }
    sender(settings)?;
    Server::new(settings)?;
    Ok(())
}

/// Fails if no address took the alert. Otherwise returns each address that did not, and why.
pub fn send(alert: &Alert, settings: &Settings) -> Result<Vec<String>> {
    let server = Server::new(settings)?;
    let from = sender(settings)?;
    let mut recipients = Vec::new();
    let mut refusals = Vec::new();
    for address in settings.list(&setting::ALERT_EMAIL) {
        match mailbox(settings, &setting::ALERT_EMAIL, address) {
            Ok(recipient) => recipients.push(recipient),
            Err(error) => refusals.push(format!("{address}: {error}")),
        }
    }
    if recipients.is_empty() {
        return Err(Error::failed(refusals.join("; ")));
    }
    let message = compose(alert, &from, &recipients)?.formatted();
    let mut is_anybody_told = false;
    // lettre gives up the connection at the first address that is refused, so each has its own.
    for recipient in &recipients {
        let mut connection = match server.connect() {
            Ok(connection) => connection,
            Err(error) if refusals.is_empty() && !is_anybody_told => return Err(error),
            Err(error) => {
                refusals.push(format!("{}: {error}", recipient.email));
                continue;
            }
        };
        let envelope = Envelope::new(Some(from.email.clone()), vec![recipient.email.clone()])
            .map_err(|why| server.error(why))?;
        match connection.send(&envelope, &message) {
            Ok(_) => is_anybody_told = true,
            Err(why) => refusals.push(format!("{}: {}", recipient.email, server.error(why))),
        }
        // This sends QUIT, unless the connection has failed.
        connection.abort();
    }
    if !is_anybody_told {
        return Err(Error::failed(refusals.join("; ")));
    }
    Ok(refusals)
}

/// A name with no domain, such as `root`, is that user on this machine.
fn mailbox(settings: &Settings, key: Key, text: &str) -> Result<Mailbox> {
    let parsed = if text.contains('@') {
        text.parse()
    } else {
        format!("{text}@{}", process::host_name())
            .parse()
            .or_else(|_| format!("{text}@localhost").parse())
    };
    parsed.map_err(|why| settings.bad(key, format!("it is not a mail address: {why}")))
}

fn sender(settings: &Settings) -> Result<Mailbox> {
    let text = settings.text(&setting::SMTP_FROM).unwrap_or("spool");
    mailbox(settings, &setting::SMTP_FROM, text)
}

fn compose(alert: &Alert, from: &Mailbox, recipients: &[Mailbox]) -> Result<Message> {
    let what = match alert.incident {
        Some(incident) => format!("{}: {incident}", alert.kind),
        None => alert.kind.to_owned(),
    };
    let subject = format!("[spool] {what} in {} on {}", alert.queue, alert.host);
    let mut builder = Message::builder()
        .from(from.clone())
        .subject(escape(&subject))
        .header(ContentType::TEXT_PLAIN)
        .message_id(None);
    for recipient in recipients {
        builder = builder.to(recipient.clone());
    }
    builder
        .body(body(alert))
        .map_err(|why| Error::failed(why.to_string()).caused_by(why))
}

fn body(alert: &Alert) -> String {
    let fault = &alert.error.fault;
    let facts = [
        ("Alert", Some(alert.kind.to_owned())),
        ("Queue", Some(alert.queue.clone())),
        ("Spool", Some(format!("{} on {}", alert.dir, alert.host))),
        ("Time", Some(fault.at.to_string())),
        ("Event", alert.id.map(|id| id.to_string())),
        ("Output", fault.output.clone()),
        ("Code", fault.code.clone()),
    ];
    let mut lines = Vec::new();
    for (name, fact) in facts {
        if let Some(fact) = fact {
            lines.push(format!("{name:7} {fact}"));
        }
    }
    lines.push(String::new());
    if let Some((what, causes)) = alert.error.causes.split_first() {
        lines.push(what.clone());
        for cause in causes {
            lines.push(format!("  because: {cause}"));
        }
    }
    if !alert.resolve.is_empty() {
        lines.push(String::new());
        lines.push("To look into it and resolve it:".to_owned());
    }
    for command in &alert.resolve {
        lines.push(format!("  {command}"));
    }
    lines.iter().map(|line| escape(line) + "\n").collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encryption {
    None,
    StartTls,
    Tls,
}

struct Server {
    host: String,
    port: u16,
    encryption: Encryption,
    trust: Trust,
    login: Option<Credentials>,
    timeout: Duration,
    secrets: Secrets,
}

impl Server {
    fn new(settings: &Settings) -> Result<Self> {
        let written = settings.text(&setting::SMTP_URL).unwrap_or_default();
        let mut secrets = Secrets::default();
        let url = Url::parse(&settings.expand(&setting::SMTP_URL, written, &mut secrets)?)
            .map_err(|why| settings.bad(&setting::SMTP_URL, format!("it is not a URL: {why}")))?;
        let login = secrets.add_login(&url);
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host.is_empty() {
            return Err(settings.bad(&setting::SMTP_URL, "it names no server"));
        }
        let asked = url.query_pairs().find(|(name, _)| name == "tls");
        let asked = asked.map(|(_, value)| value);
        let (encryption, default_port) = match (url.scheme(), asked.as_deref()) {
            ("smtps", None) => (Encryption::Tls, 465),
            ("smtp", Some("required")) => (Encryption::StartTls, 587),
            // A password is sent unencrypted only if the URL says `tls=none`.
            ("smtp", None) if login.is_some() => (Encryption::StartTls, 587),
            ("smtp", None | Some("none")) => (Encryption::None, 25),
            _ => {
                let forms = "write it as smtp://HOST, smtp://HOST?tls=required or smtps://HOST";
                return Err(settings.bad(&setting::SMTP_URL, forms));
            }
        };
        let trust = match settings.get(&setting::SMTP_CA_FILE) {
            Some(path) if encryption != Encryption::None => {
                Trust::only(tls::certificates(settings, &setting::SMTP_CA_FILE, path)?)
            }
            _ => Trust::system(),
        };
        Ok(Self {
            host: host.to_owned(),
            port: url.port().unwrap_or(default_port),
            encryption,
            trust,
            login: login.map(|(user, password)| Credentials::new(user, password)),
            timeout: settings.timeout(),
            secrets,
        })
    }

    fn connect(&self) -> Result<SmtpConnection> {
        let hello = ClientId::default();
        let mut at_once = None;
        if self.encryption == Encryption::Tls {
            at_once = Some(self.tls_parameters()?);
        }
        let address = (self.host.as_str(), self.port);
        let mut connection =
            SmtpConnection::connect(address, Some(self.timeout), &hello, at_once.as_ref(), None)
                .map_err(|why| self.error(why))?;
        if self.encryption == Encryption::StartTls {
            connection
                .starttls(&self.tls_parameters()?, &hello)
                .map_err(|why| self.error(why))?;
        }
        if self.encryption != Encryption::None {
            self.check_certificate(&connection)?;
        }
        if let Some(login) = &self.login {
            connection
                .auth(DEFAULT_MECHANISMS, login)
                .map_err(|why| self.error(why))?;
        }
        Ok(connection)
    }

    /// lettre takes no verifier of ours, and its own refuses a self-signed certificate. So in the
    /// handshake it checks only that the server has the certificate's key, and
    /// [`check_certificate`](Self::check_certificate) does the rest before a login or mail is sent.
    fn tls_parameters(&self) -> Result<TlsParameters> {
        TlsParameters::builder(self.host.clone())
            .certificate_store(CertificateStore::None)
            .dangerous_accept_invalid_certs(true)
            .dangerous_accept_invalid_hostnames(true)
            .build()
            .map_err(|why| self.error(why))
    }

    fn check_certificate(&self, connection: &SmtpConnection) -> Result<()> {
        let chain = connection
            .certificate_chain()
            .map_err(|why| self.error(why))?;
        let chain: tls::Chain = chain.into_iter().map(CertificateDer::from).collect();
        let Some((own, issuers)) = chain.split_first() else {
            return Err(Error::failed("the server presented no certificate"));
        };
        let name = ServerName::try_from(self.host.as_str()).map_err(|why| self.error(why))?;
        self.trust
            .verify(
                own,
                issuers,
                &name,
                Scrutiny::IssuerAndName,
                UnixTime::now(),
            )
            .map_err(|why| self.error(why))
    }

    /// The cause itself is not kept, since the server's answer in it may repeat the password.
    fn error(&self, cause: impl std::error::Error + 'static) -> Error {
        let message = match tls::explain(&cause, "smtp_ca_file") {
            Some(explanation) => explanation,
            None => error::causes(&cause).join(": "),
        };
        Error::failed(self.secrets.hide(&message))
    }
}
