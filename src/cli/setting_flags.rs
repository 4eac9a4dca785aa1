//! The flags of `forward` that stand for settings.

use std::num::NonZeroU32;
use std::path::PathBuf;

use crate::config::{
    BodyShape, Delays, InDoubt, Layer, Method, OnOutage, OnReject, Ordering, Period, Signing, Size,
};

const OUTPUT: &str = "Any output";
const LOGIN: &str = "Logins and certificates";
const HTTP: &str = "HTTP";
const DATABASES: &str = "Databases";
const SEARCH: &str = "OpenSearch and Elasticsearch";
const SPLUNK: &str = "Splunk";
const KAFKA: &str = "Kafka";
const POLICY: &str = "When delivery fails";

#[derive(clap::Args)]
pub struct SettingFlags {
    /// Where to send: http(s)://…, opensearch+https://…, splunk+https://…, postgres://…, mysql://…, sqlite:PATH, odbc:…, kafka://…, file:PATH, exec:COMMAND or -
    #[arg(long, value_name = "OUTPUT", help_heading = OUTPUT)]
    to: Option<String>,
    /// In an outage, send to this output of the same kind; may be repeated
    #[arg(long, value_name = "OUTPUT", help_heading = OUTPUT)]
    failover: Option<Vec<String>>,
    /// Send this jq expression's result in place of the payload, like '{text: .payload.message}'
    #[arg(long, value_name = "JQ", help_heading = OUTPUT)]
    transform: Option<String>,
    /// Most events in a request [default: 1000, but 1 for single and exec:]
    #[arg(long, value_name = "N", help_heading = OUTPUT)]
    batch: Option<NonZeroU32>,
    /// Most payload bytes in a request of several events [default: 1MB]
    #[arg(long, value_name = "SIZE", help_heading = OUTPUT)]
    batch_bytes: Option<Size>,
    /// How long one request may take [default: 30s]
    #[arg(long, value_name = "DURATION", help_heading = OUTPUT)]
    timeout: Option<Period>,
    /// Requests in flight at once, in a continuous queue [default: 1]
    #[arg(long, value_name = "N", help_heading = OUTPUT)]
    concurrency: Option<NonZeroU32>,
    /// Most events a second [default: unlimited]
    #[arg(long, value_name = "N", help_heading = OUTPUT)]
    rate: Option<f64>,

    /// Read the token or password from this file
    #[arg(long, value_name = "FILE", help_heading = LOGIN)]
    token_file: Option<PathBuf>,
    /// Read the token or password from this environment variable
    #[arg(long, value_name = "VAR", help_heading = LOGIN)]
    token_env: Option<String>,
    /// Run this command for the token, and again after a 401
    #[arg(long, value_name = "COMMAND", help_heading = LOGIN)]
    token_command: Option<String>,
    /// Get tokens here by OAuth 2 client credentials, with --token-file or --token-env as the secret
    #[arg(long, value_name = "URL", help_heading = LOGIN)]
    oauth2_token_url: Option<String>,
    /// The OAuth 2 client's id
    #[arg(long, value_name = "ID", help_heading = LOGIN)]
    oauth2_client_id: Option<String>,
    /// The scopes to ask for, with spaces between them
    #[arg(long, value_name = "SCOPE", help_heading = LOGIN)]
    oauth2_scope: Option<String>,
    /// Use HTTP basic authentication, with the token as this user's password
    #[arg(long, value_name = "NAME", help_heading = LOGIN)]
    user: Option<String>,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE", help_heading = LOGIN)]
    ca_file: Option<PathBuf>,
    /// Trust only the server certificate in this PEM file, whatever its names, issuer or dates
    #[arg(long, value_name = "FILE", help_heading = LOGIN)]
    pin_cert: Option<PathBuf>,
    /// Present the certificate in this PEM file
    #[arg(long, value_name = "FILE", help_heading = LOGIN)]
    client_cert: Option<PathBuf>,
    /// The certificate's private key, if it is not in the same file
    #[arg(long, value_name = "FILE", help_heading = LOGIN)]
    client_key: Option<PathBuf>,

    /// The request's method [default: POST]
    #[arg(long, value_name = "METHOD", ignore_case = true, help_heading = HTTP)]
    method: Option<Method>,
    /// Shape of an HTTP request [default: single]
    #[arg(long, value_name = "SHAPE", help_heading = HTTP)]
    body: Option<BodyShape>,
    /// With --body array, make the body from the array, like '{data: .}'
    #[arg(long, value_name = "JQ", help_heading = HTTP)]
    wrap: Option<String>,
    /// Add an HTTP header; may be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", help_heading = HTTP)]
    header: Option<Vec<String>>,
    /// Sign each request, as a webhook
    #[arg(long, value_name = "SCHEME", help_heading = HTTP)]
    sign: Option<Signing>,
    /// Read the signing key from this file
    #[arg(long, value_name = "FILE", help_heading = HTTP)]
    sign_key_file: Option<PathBuf>,
    /// The header for an hmac-sha256 signature [default: X-Hub-Signature-256]
    #[arg(long, value_name = "NAME", help_heading = HTTP)]
    sign_header: Option<String>,
    /// HTTP proxy, or none [default: from http_proxy, https_proxy and no_proxy]
    #[arg(long, value_name = "URL", help_heading = HTTP)]
    proxy: Option<String>,
    /// Compress HTTP requests
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    #[arg(help_heading = HTTP)]
    gzip: Option<bool>,

    /// The table to insert into [default: events]
    #[arg(long, value_name = "NAME", help_heading = DATABASES)]
    db_table: Option<String>,
    /// Create that table if it is missing
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    #[arg(help_heading = DATABASES)]
    create_table: Option<bool>,

    /// Index each document under this id, replacing an earlier one [default: create it under the event's id]
    #[arg(long, value_name = "JQ", help_heading = SEARCH)]
    document_id: Option<String>,

    /// Splunk's index [default: the token's]
    #[arg(long, value_name = "NAME", help_heading = SPLUNK)]
    splunk_index: Option<String>,
    /// Splunk's source field
    #[arg(long, value_name = "NAME", help_heading = SPLUNK)]
    splunk_source: Option<String>,
    /// Splunk's sourcetype field
    #[arg(long, value_name = "NAME", help_heading = SPLUNK)]
    splunk_sourcetype: Option<String>,
    /// Splunk's host field
    #[arg(long, value_name = "NAME", help_heading = SPLUNK)]
    splunk_host: Option<String>,
    /// The event's own time, in seconds or RFC 3339 [default: when it was stored]
    #[arg(long, value_name = "JQ", help_heading = SPLUNK)]
    splunk_time: Option<String>,
    /// Count an event as delivered only once Splunk says that it is indexed
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    #[arg(help_heading = SPLUNK)]
    splunk_ack: Option<bool>,
    /// How long to wait for that [default: 2m]
    #[arg(long, value_name = "DURATION", help_heading = SPLUNK)]
    splunk_ack_timeout: Option<Period>,

    /// Use this label's value as the Kafka message's key
    #[arg(long, value_name = "LABEL", help_heading = KAFKA)]
    kafka_key: Option<String>,

    /// Whether later events may pass a rejected one [default: continuous]
    #[arg(long, value_name = "ORDER", help_heading = POLICY)]
    ordering: Option<Ordering>,
    /// Keep order only among events for which this jq expression has the same value
    #[arg(long, value_name = "JQ", help_heading = POLICY)]
    order_key: Option<String>,
    /// Tries for a rejected event; 0 is unlimited [default: 1]
    #[arg(long, value_name = "N", help_heading = POLICY)]
    max_tries: Option<u32>,
    /// Wait between those tries, or growing waits like 1m,5m,1h [default: 1m]
    #[arg(long, value_name = "DURATION", help_heading = POLICY)]
    retry_delay: Option<Delays>,
    /// Pause after this many rejections with no delivery between
    #[arg(long, value_name = "N", help_heading = POLICY)]
    pause_after_rejects: Option<u32>,
    /// What becomes of an event that is out of tries [default: dlq]
    #[arg(long, value_name = "ACTION", help_heading = POLICY)]
    on_reject: Option<OnReject>,
    /// What to do with a request that went unanswered [default: resend]
    #[arg(long, value_name = "ACTION", help_heading = POLICY)]
    in_doubt: Option<InDoubt>,
    /// Whether an outage waits for the next run or for a person [default: retry]
    #[arg(long, value_name = "ACTION", help_heading = POLICY)]
    on_outage: Option<OnOutage>,
    /// Make events dead once they have waited this long
    #[arg(long, value_name = "DURATION", help_heading = POLICY)]
    expire_after: Option<Period>,
}

impl SettingFlags {
    pub fn to_layer(&self) -> Layer {
        Layer {
            to: self.to.clone(),
            failover: self.failover.clone(),
            transform: self.transform.clone(),
            method: self.method,
            body: self.body,
            wrap: self.wrap.clone(),
            batch: self.batch,
            batch_bytes: self.batch_bytes,
            header: self.header.clone(),
            token_file: self.token_file.clone(),
            token_env: self.token_env.clone(),
            token_command: self.token_command.clone(),
            oauth2_token_url: self.oauth2_token_url.clone(),
            oauth2_client_id: self.oauth2_client_id.clone(),
            oauth2_scope: self.oauth2_scope.clone(),
            sign_key_file: self.sign_key_file.clone(),
            sign_header: self.sign_header.clone(),
            pin_cert: self.pin_cert.clone(),
            sign: self.sign,
            user: self.user.clone(),
            ca_file: self.ca_file.clone(),
            client_cert: self.client_cert.clone(),
            client_key: self.client_key.clone(),
            proxy: self.proxy.clone(),
            gzip: self.gzip,
            timeout: self.timeout,
            concurrency: self.concurrency,
            rate: self.rate,
            db_table: self.db_table.clone(),
            create_table: self.create_table,
            document_id: self.document_id.clone(),
            splunk_index: self.splunk_index.clone(),
            splunk_source: self.splunk_source.clone(),
            splunk_sourcetype: self.splunk_sourcetype.clone(),
            splunk_host: self.splunk_host.clone(),
            splunk_time: self.splunk_time.clone(),
            splunk_ack: self.splunk_ack,
            splunk_ack_timeout: self.splunk_ack_timeout,
            kafka_key: self.kafka_key.clone(),
            ordering: self.ordering,
            order_key: self.order_key.clone(),
            max_tries: self.max_tries,
            retry_delay: self.retry_delay.clone(),
            pause_after_rejects: self.pause_after_rejects,
            on_reject: self.on_reject,
            in_doubt: self.in_doubt,
            on_outage: self.on_outage,
            expire_after: self.expire_after,
            ..Layer::default()
        }
    }
}
