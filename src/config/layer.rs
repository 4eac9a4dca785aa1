//! Every setting, as one layer of them: the flags of `forward`, a queue's table, or `[defaults]`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;

use super::routing::Target;
use super::values::{
    BodyShape, Delays, InDoubt, Method, OnOutage, OnReject, Ordering, Period, QueueName, Rule,
    Scalar, Signing, Size, WhenFull, one_or_many,
};

/// Declares the layer, so that merging two of them cannot leave a setting out.
macro_rules! layer {
    ($($(#[$attribute:meta])* $name:ident: $kind:ty,)+) => {
        #[derive(Clone, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Layer {
            $($(#[$attribute])* pub $name: Option<$kind>,)+
        }

        impl Layer {
            /// This layer's settings, and those of `under` where this one gives none.
            pub fn over(&self, under: &Self) -> Self {
                Self { $($name: self.$name.as_ref().or(under.$name.as_ref()).cloned(),)+ }
            }

            pub fn remove(&mut self, key: &str) {
                $(if key == stringify!($name) {
                    self.$name = None;
                })+
            }

            /// The names of the settings that it gives.
            pub fn keys(&self) -> Vec<&'static str> {
                let mut keys = Vec::new();
                $(if self.$name.is_some() {
                    keys.push(stringify!($name));
                })+
                keys
            }
        }
    };
}

layer! {
    to: String,
    #[serde(deserialize_with = "one_or_many")]
    failover: Vec<String>,
    copy_to: Vec<Target>,
    transform: String,
    method: Method,
    body: BodyShape,
    wrap: String,
    batch: NonZeroU32,
    batch_bytes: Size,
    #[serde(deserialize_with = "one_or_many")]
    header: Vec<String>,
    token_file: PathBuf,
    token_env: String,
    token_command: String,
    oauth2_token_url: String,
    oauth2_client_id: String,
    oauth2_scope: String,
    user: String,
    sign: Signing,
    sign_key_file: PathBuf,
    sign_header: String,
    pin_cert: PathBuf,
    ca_file: PathBuf,
    client_cert: PathBuf,
    client_key: PathBuf,
    proxy: String,
    gzip: bool,
    timeout: Period,
    concurrency: NonZeroU32,
    rate: f64,

    db_table: String,
    create_table: bool,
    columns: BTreeMap<String, String>,
    #[serde(deserialize_with = "one_or_many")]
    upsert: Vec<String>,
    document_id: String,
    splunk_index: String,
    splunk_source: String,
    splunk_sourcetype: String,
    splunk_host: String,
    splunk_time: String,
    splunk_ack: bool,
    splunk_ack_timeout: Period,
    kafka_key: String,
    kafka_properties: BTreeMap<String, Scalar>,

    ordering: Ordering,
    order_key: String,
    max_tries: u32,
    retry_delay: Delays,
    pause_after_rejects: u32,
    on_reject: OnReject,
    in_doubt: InDoubt,
    on_outage: OnOutage,
    expire_after: Period,
    rules: Vec<Rule>,

    alert_command: String,
    #[serde(deserialize_with = "one_or_many")]
    alert_email: Vec<String>,
    alert_repeat: Period,
    alert_resolved: bool,
    smtp_url: String,
    smtp_from: String,
    smtp_ca_file: PathBuf,

    dedup_key: String,
    dedup_window: Period,
    transaction_log: QueueName,
    fallback_dir: PathBuf,
    segment_size: Size,
    dlq_segment_size: Size,
    max_size: Size,
    when_full: WhenFull,
    keep_delivered: Period,
    max_event_size: Size,
    compress: bool,
}
