//! Sending an alert by SMTP.

use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::{Message, SmtpTransport, Transport};
use url::Url;

use crate::config::{Secrets, Settings};
use crate::error::{self, Result};

pub struct Mailer {
    transport: SmtpTransport,
    from: Mailbox,
    to: Vec<Mailbox>,
    secrets: Secrets,
}

impl Mailer {
    /// Checks the settings without connecting. `None` if no mail is wanted.
    pub fn new(settings: &Settings, host: &str) -> Result<Option<Self>> {
        let (Some(addresses @ [_, ..]), Some(written)) =
            (settings.alert_email.as_deref(), &settings.smtp_url)
        else {
            return Ok(None);
        };
        let mailbox = |key: &str, text: &str| {
            text.parse::<Mailbox>()
                .map_err(|why| settings.bad(key, format!("it is not a mail address: {why}")))
        };
        let to = addresses
            .iter()
            .map(|text| mailbox("alert_email", text))
            .collect::<Result<_>>()?;
        let from = match &settings.smtp_from {
            Some(text) => mailbox("smtp_from", text)?,
            None => mailbox("smtp_from", &format!("spool@{host}"))
                .or_else(|_| mailbox("smtp_from", "spool@localhost"))?,
        };
        let mut secrets = Secrets::default();
        let url = Url::parse(&settings.expand("smtp_url", written, &mut secrets)?)
            .map_err(|why| settings.bad("smtp_url", format!("it is not a URL: {why}")))?;
        let login = secrets.add_login(&url);
        let server = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let asked = url
            .query_pairs()
            .find(|(name, _)| name == "tls")
            .map(|(_, value)| value.into_owned());
        let (tls, port) = match (url.scheme(), asked.as_deref()) {
            _ if server.is_empty() => return Err(settings.bad("smtp_url", "it names no server")),
            ("smtps", None) => (Tls::Wrapper(tls_parameters(server, settings)?), 465),
            ("smtp", Some("required")) => (Tls::Required(tls_parameters(server, settings)?), 587),
            // A password goes in the clear only if the URL says so in as many words.
            ("smtp", None) if login.is_some() => {
                (Tls::Required(tls_parameters(server, settings)?), 587)
            }
            ("smtp", None | Some("none")) => (Tls::None, 25),
            _ => {
                return Err(settings.bad(
                    "smtp_url",
                    "write it as smtp://HOST, smtp://HOST?tls=required or smtps://HOST",
                ));
            }
        };
        let mut builder = SmtpTransport::builder_dangerous(server)
            .port(url.port().unwrap_or(port))
            .tls(tls);
        if let Some((user, password)) = login {
            builder = builder.credentials(Credentials::new(user, password));
        }
        Ok(Some(Self {
            transport: builder.timeout(Some(settings.timeout())).build(),
            from,
            to,
            secrets,
        }))
    }

    pub fn send(&self, subject: &str, body: &str) -> std::result::Result<(), String> {
        let head = Message::builder()
            .from(self.from.clone())
            .subject(subject)
            .header(ContentType::TEXT_PLAIN);
        let head = self
            .to
            .iter()
            .cloned()
            .fold(head.message_id(None), |head, to| head.to(to));
        let message = head.body(body.to_owned()).map_err(|why| why.to_string())?;
        self.transport
            .send(&message)
            .map(drop)
            .map_err(|why| self.secrets.hide(&error::causes(&why).join(": ")))
    }
}

fn tls_parameters(server: &str, settings: &Settings) -> Result<TlsParameters> {
    let mut builder = TlsParameters::builder(server.to_owned());
    if let Some(path) = &settings.smtp_ca_file {
        let root = Certificate::from_pem(&settings.read("smtp_ca_file", path)?)
            .map_err(|why| settings.bad("smtp_ca_file", why))?;
        builder = builder
            .certificate_store(CertificateStore::None)
            .add_root_certificate(root);
    }
    builder.build().map_err(|why| settings.bad("smtp_url", why))
}
