//! Every setting, declared once.
//!
//! `spool.toml`, the options of `forward`, trust, `spool check` and the manual's reference are all made from this table.
//! The comment on a setting is its help.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use super::declaration::Content::{Expression, File, Variable};
use super::declaration::{Group, Key, Setting};
use super::rules::{Rule, Target};
use super::values::{
    BodyShape, Delays, Delimiter, InDoubt, InputFormat, Method, OnOutage, OnReject, Ordering,
    Pattern, Period, QueueName, Scalar, Signing, Size, Start, TextEncoding, WebhookSender,
    WhenFull,
};
use crate::event::Time;
use crate::expr::Purpose;

macro_rules! declare {
    ($($group:ident {$(
        #[doc = $help:literal]
        $constant:ident: $value:ty = $name:literal $(.$property:ident($($argument:expr),*))*;
    )+})+) => {
        $($(
            #[doc = $help]
            pub static $constant: Setting<$value> =
                Setting::new($name, Group::$group, $help)$(.$property($($argument),*))*;
        )+)+

        pub static ALL: &[Key] = &[$($(&$constant.declaration,)+)+];
    };
}

declare! {
    Output {
        /// Where to send
        TO: String = "to".flag("OUTPUT");
        /// Outputs of the same kind to use in an outage, in turn
        FAILOVER: Vec<String> = "failover".flag("OUTPUT");
        /// Send this jq expression's result in place of the payload, like '{text: .payload.message}'
        TRANSFORM: String = "transform".flag("JQ").holds(Expression(Purpose::Request));
        /// Most events in a request
        BATCH: NonZeroU32 = "batch".flag("N").otherwise("1000, but 5000 for postgres, 1 for single and exec:").harmless();
        /// Most payload bytes in a request of several events
        BATCH_BYTES: Size = "batch_bytes".flag("SIZE").default("1MB").harmless();
        /// Requests in flight at once, up to 256; not for a sequential queue
        CONCURRENCY: NonZeroU32 = "concurrency".flag("N").default("1").harmless();
        /// Most events a second
        RATE: f64 = "rate".flag("N").otherwise("unlimited").harmless();
    }
    Queue {
        /// In place of `to`: queues that each get the event
        COPY_TO: Vec<Target> = "copy_to".harmless();
        /// How long one request, command or alert may take
        TIMEOUT: Period = "timeout".flag("DURATION").default("30s").harmless();
        /// Make events dead once they have waited this long
        EXPIRE_AFTER: Period = "expire_after".flag("DURATION").otherwise("never").harmless();
    }
    Token {
        /// Read the token or password from this file
        TOKEN_FILE: PathBuf = "token_file".flag("FILE").holds(File).login();
        /// Read the token or password from this environment variable
        TOKEN_ENV: String = "token_env".flag("VAR").holds(Variable).login();
    }
    Tls {
        /// Trust the certificates in this PEM file
        CA_FILE: PathBuf = "ca_file".flag("FILE").otherwise("the system's").holds(File);
        /// Present the certificate in this PEM file
        CLIENT_CERT: PathBuf = "client_cert".flag("FILE").holds(File).login();
        /// The certificate's private key, if it is not in the same file
        CLIENT_KEY: PathBuf = "client_key".flag("FILE").holds(File).login();
    }
    Http {
        /// Headers to add
        HEADER: Vec<String> = "header".short_flag('H', "NAME: VALUE").login();
        /// Use HTTP basic authentication, with the token as this user's password
        USER: String = "user".flag("NAME").login();
        /// Run this command for the token, and again after a 401
        TOKEN_COMMAND: String = "token_command".flag("COMMAND").login();
        /// Get tokens here by OAuth 2 client credentials, with the token setting as the secret
        OAUTH2_TOKEN_URL: String = "oauth2_token_url".flag("URL").login();
        /// The OAuth 2 client's id
        OAUTH2_CLIENT_ID: String = "oauth2_client_id".flag("ID").login();
        /// The scopes to ask for, with spaces between them
        OAUTH2_SCOPE: String = "oauth2_scope".flag("SCOPE").login();
        /// More fields for the token request, such as an audience
        OAUTH2_PARAMS: BTreeMap<String, Scalar> = "oauth2_params".login();
        /// Trust only the server certificate in this PEM file, whatever its names, issuer or dates
        PIN_CERT: PathBuf = "pin_cert".flag("FILE").holds(File);
        /// HTTP proxy, or none
        PROXY: String = "proxy".flag("URL").otherwise("from http_proxy, https_proxy and no_proxy");
        /// Compress requests
        GZIP: bool = "gzip".flag("BOOL");
    }
    Body {
        /// Shape of a request
        BODY: BodyShape = "body".flag("SHAPE").default("single").harmless();
    }
    Request {
        /// The request's method
        METHOD: Method = "method".flag("METHOD").default("POST");
        /// With the body shape array, make the body from the array, like '{data: .}'
        WRAP: String = "wrap".flag("JQ").holds(Expression(Purpose::Wrap));
    }
    Signature {
        /// Sign each request, as a webhook
        SIGN: Signing = "sign".flag("SCHEME").login();
        /// Read the signing key from this file
        SIGN_KEY_FILE: PathBuf = "sign_key_file".flag("FILE").holds(File).login();
        /// The header for an hmac-sha256 signature
        SIGN_HEADER: String = "sign_header".flag("NAME").otherwise("X-Hub-Signature-256").login();
    }
    Database {
        /// The table to insert into
        DB_TABLE: String = "db_table".flag("NAME").default("events");
        /// Create that table if it is missing
        CREATE_TABLE: bool = "create_table".flag("BOOL");
        /// What goes in each column, as jq
        COLUMNS: BTreeMap<String, String> = "columns";
        /// The columns by which an event replaces an earlier row
        UPSERT: Vec<String> = "upsert";
        /// With `upsert`: a row is replaced only by an event whose value for this column is not lower
        UPSERT_VERSION: String = "upsert_version";
    }
    Search {
        /// Index each document under this id, replacing an earlier one
        DOCUMENT_ID: String = "document_id".flag("JQ").otherwise("create it under the event's id").holds(Expression(Purpose::DocumentId));
    }
    Splunk {
        /// Splunk's index
        SPLUNK_INDEX: String = "splunk_index".flag("NAME").otherwise("the token's");
        /// Splunk's source field
        SPLUNK_SOURCE: String = "splunk_source".flag("NAME");
        /// Splunk's sourcetype field
        SPLUNK_SOURCETYPE: String = "splunk_sourcetype".flag("NAME");
        /// Splunk's host field
        SPLUNK_HOST: String = "splunk_host".flag("NAME");
        /// The event's own time, in seconds or RFC 3339
        SPLUNK_TIME: String = "splunk_time".flag("JQ").otherwise("when it was stored").holds(Expression(Purpose::Request));
        /// Count an event as delivered only once Splunk says that it is indexed
        SPLUNK_ACK: bool = "splunk_ack".flag("BOOL");
        /// How long to wait for that
        SPLUNK_ACK_TIMEOUT: Period = "splunk_ack_timeout".flag("DURATION").default("2m");
    }
    Kafka {
        /// Use this label's value as the message's key
        KAFKA_KEY: String = "kafka_key".flag("LABEL");
        /// Properties of librdkafka's producer
        KAFKA_PROPERTIES: BTreeMap<String, Scalar> = "kafka_properties".login();
    }
    Amqp {
        /// The exchange to publish to
        AMQP_EXCHANGE: String = "amqp_exchange".flag("NAME").otherwise("the default exchange");
        /// Each message's routing key, which may have templates
        AMQP_ROUTING_KEY: String = "amqp_routing_key".flag("KEY").otherwise("the queue's name");
    }
    Policy {
        /// Whether later events may pass a rejected one
        ORDERING: Ordering = "ordering".flag("ORDER").default("continuous").harmless();
        /// Keep order only among events for which this jq expression has the same value
        ORDER_KEY: String = "order_key".flag("JQ").holds(Expression(Purpose::Request)).harmless();
        /// Tries for a rejected event, counted across runs; 0 is unlimited
        MAX_TRIES: u32 = "max_tries".flag("N").default("1").harmless();
        /// Wait between those tries, or growing waits like 1m,5m,1h
        RETRY_DELAY: Delays = "retry_delay".flag("DURATION").default("1m").harmless();
        /// Pause after this many rejections with no delivery between
        PAUSE_AFTER_REJECTS: u32 = "pause_after_rejects".flag("N").harmless();
        /// What becomes of an event that is out of tries
        ON_REJECT: OnReject = "on_reject".flag("ACTION").default("dlq").harmless();
        /// What to do with a request that went unanswered
        IN_DOUBT: InDoubt = "in_doubt".flag("ACTION").default("resend").harmless();
        /// Whether an outage waits for the next run or for a person
        ON_OUTAGE: OnOutage = "on_outage".flag("ACTION").default("retry").harmless();
        /// Rules that change what an answer means
        RULES: Vec<Rule> = "rules".harmless();
    }
    Alerts {
        /// Run this by `sh -c`, with the alert as JSON on stdin
        ALERT_COMMAND: String = "alert_command";
        /// Mail the alert to these addresses; a name with no domain gets this machine's
        ALERT_EMAIL: Vec<String> = "alert_email";
        /// Alert on an outage only once it has lasted this long
        ALERT_AFTER: Period = "alert_after".otherwise("at once");
        /// Send an open incident's alert again after this long
        ALERT_REPEAT: Period = "alert_repeat".otherwise("never");
        /// Also send an alert of the kind `resolved` when an incident ends
        ALERT_RESOLVED: bool = "alert_resolved";
        /// The mail server
        SMTP_URL: String = "smtp_url";
        /// The sender of mail
        SMTP_FROM: String = "smtp_from".otherwise("spool@ this machine");
        /// Trust the certificates in this PEM file, which may be the mail server's own
        SMTP_CA_FILE: PathBuf = "smtp_ca_file".otherwise("the system's").holds(File);
    }
    Intake {
        /// Store what this jq expression gives in place of each new event: one payload, several or none
        PREPARE: String = "prepare".holds(Expression(Purpose::Prepare)).harmless();
        /// Drop an event for which this jq expression gives a key that the queue has accepted before
        DEDUP_KEY: String = "dedup_key".holds(Expression(Purpose::DedupKey)).harmless();
        /// How long a dedup key, or a request's `Idempotency-Key`, is remembered
        DEDUP_WINDOW: Period = "dedup_window".default("7d").harmless();
        /// Have `serve` take only the requests that this sender has signed
        VERIFY: WebhookSender = "verify";
        /// The sender's signing keys, one on a line
        VERIFY_KEY_FILE: PathBuf = "verify_key_file".holds(File);
        /// The largest event, up to 1GiB
        MAX_EVENT_SIZE: Size = "max_event_size".default("16MiB").harmless();
        /// Another spool, where what cannot be committed here becomes dead letters
        FALLBACK_DIR: PathBuf = "fallback_dir";
    }
    Storage {
        /// The most that the live events of all lanes may take
        MAX_SIZE: Size = "max_size".otherwise("unlimited").harmless();
        /// What a queue does at `max_size`
        WHEN_FULL: WhenFull = "when_full".default("refuse").harmless();
        /// Store payloads with zstd
        COMPRESS: bool = "compress".harmless();
        /// How long `find` can still show a delivered event
        KEEP_DELIVERED: Period = "keep_delivered".harmless();
        /// A queue that receives an entry for each step of each event
        TRANSACTION_LOG: QueueName = "transaction_log".harmless();
        /// The size at which a new file of events is begun, up to 2GiB
        SEGMENT_SIZE: Size = "segment_size".default("64MiB").harmless();
        /// The same for dead letters
        DLQ_SEGMENT_SIZE: Size = "dlq_segment_size".default("1GiB").harmless();
    }
    Input {
        /// Short for the label `source`
        SOURCE: String = "source".harmless();
        /// Labels for the events, as fixed text
        LABELS: BTreeMap<String, String> = "labels".harmless();
        /// The next event replaces each: if it is rejected, discard it
        PERIODIC: bool = "periodic".harmless();
        /// Do not send the events until this long after they are stored
        DELAY: Period = "delay".harmless();
        /// Do not send them before this time
        AT: Time = "at".harmless();
        /// Where the first run begins
        START: Start = "start".default("beginning").harmless();
        /// How often `forward --follow` looks
        INTERVAL: Period = "interval".default("1s").harmless();
        /// Delete each file of a `folder`, or row of a `database`, once its events are on the disk
        DELETE: bool = "delete";
    }
    Tail {
        /// Read what is added to the logs that match this glob, or any of a list
        TAIL: Vec<String> = "tail";
    }
    Folder {
        /// Take the whole files that match this glob
        FOLDER: String = "folder";
        /// Move each file to this folder once its events are on the disk
        MOVE_TO: PathBuf = "move_to";
        /// Take a file only once it has not changed for this long
        SETTLE: Period = "settle".default("5s").harmless();
    }
    Reading {
        /// What counts as one event
        FORMAT: InputFormat = "format".otherwise("`raw` for a `folder`; for `tail`, as for `enqueue`").harmless();
        /// Make each element of a top-level array an event
        SPLIT_ARRAYS: bool = "split_arrays".harmless();
        /// What separates the cells of a row, such as `;` or `tab`
        DELIMITER: Delimiter = "delimiter".otherwise("as the header shows").harmless();
        /// The line that has the column names; those above it are passed over
        HEADER_LINE: NonZeroU32 = "header_line".harmless();
        /// The names of the columns of a table with no header; with `header_line`, they replace its names
        COLUMN_NAMES: Vec<String> = "column_names".harmless();
        /// A line that matches this regular expression begins an event, and other lines continue it
        MULTILINE: Pattern = "multiline".harmless();
        /// The encoding of text with no byte order mark, such as `windows-1252`
        ENCODING: TextEncoding = "encoding".otherwise("UTF-8").harmless();
        /// The label that says which file an event is from
        FILE_LABEL: String = "file_label".default("file").harmless();
    }
    Table {
        /// Take rows from this database
        DATABASE: String = "database";
        /// The table or view
        TABLE: String = "table";
        /// A unique integer column that grows; with `delete`, any unique column
        KEY: String = "key";
    }
}

pub fn named(name: &str) -> Option<Key> {
    ALL.iter().copied().find(|key| key.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::declaration::Fallback;

    #[test]
    fn every_default_is_a_value_of_its_setting_and_no_name_comes_twice() {
        for key in ALL {
            if let Fallback::Value(text) = key.fallback {
                assert!((key.from_flag)(&[text.as_ref()]).is_ok(), "{}", key.name);
            }
            assert!(std::ptr::eq(named(key.name).unwrap(), *key), "{}", key.name);
        }
    }
}
