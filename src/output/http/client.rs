//! An output's requests to its endpoint, with a token that is fetched anew after a 401.

use std::sync::Arc;

use ureq_proto::http::{StatusCode, Uri, header};

use super::answer::Answer;
use super::endpoint::Endpoint;
use super::headers::Header;
use super::token::Login;
use super::transport::Connection;
use crate::output::Failure;

pub struct Client {
    endpoint: Arc<Endpoint>,
    connection: Connection,
}

impl Client {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self {
            connection: Connection::new(endpoint.transport.clone()),
            endpoint,
        }
    }

    /// Returns the endpoint's answer, whatever its status. A success means that the whole request was sent.
    pub fn post(&mut self, uri: &Uri, headers: &[Header], body: &[u8]) -> Result<Answer, Failure> {
        let body = &self.endpoint.transport.encode(body);
        let Some(tokens) = &self.endpoint.tokens else {
            return self.connection.post(uri, headers, body);
        };
        let mut post_as = |login: &Login| {
            let mut headers = headers.to_vec();
            headers.push((header::AUTHORIZATION, login.header.clone()));
            let answer = self.connection.post(uri, &headers, body);
            answer.inspect(|answer| login.note_answer(answer.status))
        };
        let login = tokens.login(None)?;
        let answer = post_as(&login)?;
        if answer.status != StatusCode::UNAUTHORIZED {
            return Ok(answer);
        }
        post_as(&*tokens.login(Some(&login))?)
    }

    /// Gets a token if one is needed, and connects. It sends the server nothing.
    pub fn reach(&mut self) -> Result<(), Failure> {
        if let Some(tokens) = &self.endpoint.tokens {
            tokens.login(None)?;
        }
        self.connection.reach()
    }
}
