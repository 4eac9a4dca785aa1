//! Every setting, as one layer of them: the flags of `forward`, a queue's table, or `[defaults]`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;

use super::values::{
    BodyShape, InDoubt, OnOutage, OnReject, Ordering, Period, QueueName, Rule, Scalar, Size,
    one_or_many,
};

/// Declares the layer, so that merging two of them cannot leave a setting out.
macro_rules! layer {
    ($($(#[$attribute:meta])* $name:ident: $kind:ty,)+) => {
        #[derive(Clone, Default, Deserialize, clap::Args)]
        #[serde(default, deny_unknown_fields)]
        pub struct Layer {
            $($(#[$attribute])* pub $name: Option<$kind>,)+
        }

        impl Layer {
            /// This layer, with `under` showing through where it says nothing.
            pub fn over(&self, under: &Self) -> Self {
                Self { $($name: self.$name.as_ref().or(under.$name.as_ref()).cloned(),)+ }
            }

            /// The names of the settings that it gives.
            pub fn keys(&self) -> impl Iterator<Item = &'static str> {
                [$(self.$name.is_some().then_some(stringify!($name)),)+].into_iter().flatten()
            }
        }
    };
}

const OUTPUT: &str = "Output";
const ENDPOINT: &str = "Databases, Splunk and Kafka";
const POLICY: &str = "When delivery fails";

layer! {
    /// Where to send: http(s)://…, splunk+https://…, postgres://…, sqlite:PATH, kafka://…, file:PATH, exec:COMMAND or -
    #[arg(long, value_name = "OUTPUT", help_heading = OUTPUT)]
    to: String,
    /// Shape of an HTTP request [default: single]
    #[arg(long, value_name = "SHAPE", help_heading = OUTPUT)]
    body: BodyShape,
    /// Most events in a request [default: 1000, but 1 for single and exec:]
    #[arg(long, value_name = "N", help_heading = OUTPUT)]
    batch: NonZeroU32,
    /// Most payload bytes in a request of several events [default: 1MB]
    #[arg(long, value_name = "SIZE", help_heading = OUTPUT)]
    batch_bytes: Size,
    /// Add an HTTP header; may be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", help_heading = OUTPUT, action = clap::ArgAction::Append)]
    #[serde(deserialize_with = "one_or_many")]
    header: Vec<String>,
    /// Read the token or password from this file
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    token_file: PathBuf,
    /// Read the token or password from this environment variable
    #[arg(long, value_name = "VAR", help_heading = OUTPUT)]
    token_env: String,
    /// Use HTTP basic authentication, with the token as this user's password
    #[arg(long, value_name = "NAME", help_heading = OUTPUT)]
    user: String,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    ca_file: PathBuf,
    /// Present the certificate in this PEM file
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    client_cert: PathBuf,
    /// The certificate's private key, if it is not in the same file
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    client_key: PathBuf,
    /// HTTP proxy, or none [default: from http_proxy, https_proxy and no_proxy]
    #[arg(long, value_name = "URL", help_heading = OUTPUT)]
    proxy: String,
    /// Compress HTTP requests
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    #[arg(help_heading = OUTPUT)]
    gzip: bool,
    /// How long one request may take [default: 30s]
    #[arg(long, value_name = "DURATION", help_heading = OUTPUT)]
    timeout: Period,
    /// Requests in flight at once, in a continuous queue [default: 1]
    #[arg(long, value_name = "N", help_heading = OUTPUT)]
    concurrency: NonZeroU32,
    /// Most events a second [default: unlimited]
    #[arg(long, value_name = "N", help_heading = OUTPUT)]
    rate: f64,

    /// The table to insert into [default: events]
    #[arg(long, value_name = "NAME", help_heading = ENDPOINT)]
    db_table: String,
    /// Create that table if it is missing
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    #[arg(help_heading = ENDPOINT)]
    create_table: bool,
    #[arg(skip)]
    columns: BTreeMap<String, String>,
    /// Splunk's index [default: the token's]
    #[arg(long, value_name = "NAME", help_heading = ENDPOINT)]
    splunk_index: String,
    /// Splunk's source field
    #[arg(long, value_name = "NAME", help_heading = ENDPOINT)]
    splunk_source: String,
    /// Splunk's sourcetype field
    #[arg(long, value_name = "NAME", help_heading = ENDPOINT)]
    splunk_sourcetype: String,
    /// Splunk's host field
    #[arg(long, value_name = "NAME", help_heading = ENDPOINT)]
    splunk_host: String,
    /// Count an event as delivered only once Splunk says that it is indexed
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    #[arg(help_heading = ENDPOINT)]
    splunk_ack: bool,
    /// How long to wait for that [default: 2m]
    #[arg(long, value_name = "DURATION", help_heading = ENDPOINT)]
    splunk_ack_timeout: Period,
    /// Use this label's value as the Kafka message's key
    #[arg(long, value_name = "LABEL", help_heading = ENDPOINT)]
    kafka_key: String,
    #[arg(skip)]
    kafka_properties: BTreeMap<String, Scalar>,

    /// Whether later events may pass a rejected one [default: continuous]
    #[arg(long, value_name = "ORDER", help_heading = POLICY)]
    ordering: Ordering,
    /// Tries for a rejected event; 0 is unlimited [default: 1]
    #[arg(long, value_name = "N", help_heading = POLICY)]
    max_tries: u32,
    /// Wait between those tries [default: 1m]
    #[arg(long, value_name = "DURATION", help_heading = POLICY)]
    retry_delay: Period,
    /// Pause after this many rejections with no delivery between
    #[arg(long, value_name = "N", help_heading = POLICY)]
    pause_after_rejects: u32,
    /// What becomes of an event that is out of tries [default: dlq]
    #[arg(long, value_name = "ACTION", help_heading = POLICY)]
    on_reject: OnReject,
    /// What to do with a request that went unanswered [default: resend]
    #[arg(long, value_name = "ACTION", help_heading = POLICY)]
    in_doubt: InDoubt,
    /// Whether an outage waits for the next run or for a person [default: retry]
    #[arg(long, value_name = "ACTION", help_heading = POLICY)]
    on_outage: OnOutage,
    /// Make events dead once they have waited this long
    #[arg(long, value_name = "DURATION", help_heading = POLICY)]
    expire_after: Period,
    #[arg(skip)]
    rules: Vec<Rule>,

    #[arg(skip)]
    alert_command: String,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many")]
    alert_email: Vec<String>,
    #[arg(skip)]
    alert_repeat: Period,
    #[arg(skip)]
    smtp_url: String,
    #[arg(skip)]
    smtp_from: String,
    #[arg(skip)]
    smtp_ca_file: PathBuf,

    #[arg(skip)]
    transaction_log: QueueName,
    #[arg(skip)]
    fallback_dir: PathBuf,
    #[arg(skip)]
    segment_size: Size,
    #[arg(skip)]
    dlq_segment_size: Size,
    #[arg(skip)]
    max_size: Size,
    #[arg(skip)]
    max_event_size: Size,
}

pub type Lines = BTreeMap<String, usize>;
