//! The binary, used as people use it. Tests that need root, a real server or other programs are ignored by default.

mod alerts;
#[cfg(feature = "amqp")]
mod amqp;
mod backup;
mod balancers;
mod blame;
mod causes;
mod check;
mod circles;
mod combinations;
mod commands_and_files;
mod databases;
mod dead_letters;
mod dedup;
mod delivery;
mod docs;
mod dry_runs;
mod durability;
mod enqueue;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod every_database;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod every_value;
mod extremes;
mod failover;
mod filters;
mod fixtures;
mod from;
mod health;
mod hints;
mod http_answers;
mod https;
mod input;
#[cfg(feature = "kafka")]
mod kafka;
mod layout;
mod listings;
mod logins;
mod logstash;
#[cfg(feature = "mail")]
mod mail;
mod mending;
mod modes;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(all(feature = "odbc", feature = "mysql", feature = "postgres"))]
mod odbc;
mod odd_answers;
mod opensearch;
mod operator;
mod order_keys;
mod own_files;
mod package;
mod policy;
#[cfg(feature = "postgres")]
mod postgres;
mod prepare;
mod proxies;
#[cfg(feature = "serve")]
mod relay;
#[cfg(feature = "serve")]
mod repeats;
mod replacing;
mod requests;
mod room;
mod routing;
mod running;
mod safe_defaults;
mod schedules;
mod screens;
mod secrets;
#[cfg(feature = "serve")]
mod serve;
mod sharing;
mod slips;
mod splunk;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "serve")]
mod storm;
mod support;
#[cfg(any(feature = "sqlite", all(feature = "mysql", feature = "postgres")))]
mod table_inputs;
mod tail;
mod transcripts;
mod verdicts;
#[cfg(feature = "serve")]
mod webhooks;
mod who;
mod whole;
