//! One request and its answer, on an open connection.
//!
//! The answer is read while the request is still being written, because a server may refuse a
//! request from its head alone and never read the body.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem;
use std::time::Instant;

use ureq_proto::BodyMode;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{
    Await100Result, Call, RecvBodyResult, RecvResponseResult, SendRequestResult,
};
use ureq_proto::http::{self, Response};

use super::answer::{Answer, Sent};
use super::content::MAX_BODY_BYTES;
use super::head::Head;
use super::stream::{Stream, check_deadline, is_done};
use crate::sys::net::Interest;

/// As in curl.
const MAX_HEAD_BYTES: usize = 300 << 10;
const READ_BYTES: usize = 16 << 10;

/// How the first line of a request names what it asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetForm {
    Path,
    /// The whole URL, which a proxy needs.
    Absolute,
}

/// A request that is ready to be written.
pub struct Request<'a> {
    head: Vec<u8>,
    body: &'a [u8],
    call: Call<RecvResponse>,
}

impl<'a> Request<'a> {
    /// A request that has a body must have its `Content-Length`.
    pub fn new(
        request: http::Request<()>,
        form: TargetForm,
        body: &'a [u8],
    ) -> Result<Self, ureq_proto::Error> {
        let mut call = Call::new(request)?;
        call.absolute_form(form == TargetForm::Absolute);
        let mut call = call.proceed();
        let mut head = vec![0; 1024];
        let mut length = 0;
        while !call.can_proceed() {
            match call.write(&mut head[length..]) {
                Ok(count) => length += count,
                Err(ureq_proto::Error::OutputOverflow) => head.resize(head.len() * 2, 0),
                Err(why) => return Err(why),
            }
        }
        head.truncate(length);
        let mut call = match call.proceed()?.expect("the head is written") {
            SendRequestResult::SendBody(call) => call,
            SendRequestResult::RecvResponse(call) => return Ok(Self { head, body, call }),
            // A client need not wait for `100 Continue`.
            SendRequestResult::Await100(call) => match call.proceed()? {
                Await100Result::SendBody(call) => call,
                Await100Result::RecvResponse(call) => return Ok(Self { head, body, call }),
            },
        };
        // The body is counted as written at once, so that an answer can be parsed at any time.
        call.consume_direct_write(body.len())?;
        let call = call.proceed().expect("the body has the stated length");
        Ok(Self { head, body, call })
    }
}

pub struct Exchange {
    pub sent: Sent,
    /// An answer whose head has come stands, whatever happens to the connection afterwards.
    pub answer: io::Result<Answer>,
    pub is_reusable: bool,
}

pub fn exchange(stream: &mut Stream, request: Request<'_>, deadline: Instant) -> Exchange {
    let mut reader = AnswerReader {
        state: State::Head(request.call),
        unparsed: Vec::new(),
        head: None,
        body: Vec::new(),
    };
    let mut parts = [IoSlice::new(&request.head), IoSlice::new(request.body)];
    let written = write_request(stream, &mut parts, &mut reader, deadline);
    let (sent, read) = match written {
        Ok(sent) => (sent, reader.read_to_end(stream, deadline)),
        Err(why) => {
            // The server may have answered, or sent a TLS alert, before it hung up.
            let why = match reader.read_available(stream, deadline) {
                Err(alert) if alert.kind() == ErrorKind::InvalidData => alert,
                _ => why,
            };
            (Sent::Partly, Err(why))
        }
    };
    let is_reusable = sent == Sent::Wholly
        && read.is_ok()
        && reader.unparsed.is_empty()
        && matches!(reader.state, State::Ended { must_close: false });
    let answer = match reader.head {
        Some(head) => {
            let is_cut_short = !matches!(reader.state, State::Ended { .. });
            Ok(Answer::new(head, reader.body, is_cut_short))
        }
        None => Err(read.expect_err("reading ends with a head or an error")),
    };
    Exchange {
        sent,
        answer,
        is_reusable,
    }
}

/// Stops early if the server refuses the request. An early success does not stop it, since the
/// server may yet use the body.
fn write_request(
    stream: &mut Stream,
    mut parts: &mut [IoSlice<'_>],
    reader: &mut AnswerReader,
    deadline: Instant,
) -> io::Result<Sent> {
    while !is_done(write_available(stream, &mut parts))? {
        reader.read_available(stream, deadline)?;
        if reader.has_refusal() {
            return Ok(Sent::Partly);
        }
        if reader.has_ended() {
            stream.wait(Interest::Write, deadline)?;
        } else {
            stream.wait(Interest::ReadOrWrite, deadline)?;
        }
    }
    Ok(Sent::Wholly)
}

fn write_available(stream: &mut Stream, parts: &mut &mut [IoSlice<'_>]) -> io::Result<()> {
    while !parts.is_empty() {
        let count = stream.write_vectored(parts)?;
        IoSlice::advance_slices(parts, count);
    }
    stream.flush()
}

enum State {
    Head(Call<RecvResponse>),
    Body(Call<RecvBody>),
    Ended {
        must_close: bool,
    },
    /// The answer could not be parsed.
    Broken,
}

struct AnswerReader {
    state: State,
    unparsed: Vec<u8>,
    head: Option<Response<()>>,
    body: Vec<u8>,
}

impl AnswerReader {
    fn has_refusal(&self) -> bool {
        self.head
            .as_ref()
            .is_some_and(|head| !head.status().is_success())
    }

    fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended { .. })
    }

    fn read_to_end(&mut self, stream: &mut Stream, deadline: Instant) -> io::Result<()> {
        while !self.has_ended() {
            stream.wait(Interest::Read, deadline)?;
            self.read_available(stream, deadline)?;
        }
        Ok(())
    }

    /// Reads until the answer ends or the socket has no more.
    fn read_available(&mut self, stream: &mut Stream, deadline: Instant) -> io::Result<()> {
        while !self.has_ended() && is_done(self.read_once(stream))? {
            if !self.has_ended() {
                check_deadline(deadline)?;
            }
        }
        Ok(())
    }

    fn read_once(&mut self, stream: &mut Stream) -> io::Result<()> {
        let mut buffer = [0; READ_BYTES];
        let count = stream.read(&mut buffer)?;
        if count == 0 {
            return self.end_of_stream();
        }
        self.unparsed.extend_from_slice(&buffer[..count]);
        self.parse().map_err(|why| {
            io::Error::new(
                ErrorKind::InvalidData,
                format!("the answer is not HTTP ({why})"),
            )
        })?;
        if self.unparsed.len() > MAX_HEAD_BYTES {
            return Err(io::Error::other("the answer's headers are too long"));
        }
        Ok(())
    }

    fn end_of_stream(&mut self) -> io::Result<()> {
        match &self.state {
            State::Body(call) if call.body_mode() == BodyMode::CloseDelimited => {
                self.state = State::Ended { must_close: true };
                Ok(())
            }
            _ => Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "the server hung up",
            )),
        }
    }

    /// Parses as much of `unparsed` as it can.
    fn parse(&mut self) -> Result<(), ureq_proto::Error> {
        loop {
            let (used, state) = match mem::replace(&mut self.state, State::Broken) {
                State::Head(call) => self.parse_head(call)?,
                State::Body(call) => self.parse_body(call)?,
                other => (0, other),
            };
            self.state = state;
            if used == 0 {
                return Ok(());
            }
            self.unparsed.drain(..used);
        }
    }

    fn parse_head(
        &mut self,
        mut call: Call<RecvResponse>,
    ) -> Result<(usize, State), ureq_proto::Error> {
        let Some(head) = Head::read(&self.unparsed)? else {
            return Ok((0, State::Head(call)));
        };
        let used = head.length;
        // An interim answer, such as `100 Continue`, gives none.
        let (_, Some(mut response)) = call.try_response(&head.framing, false)? else {
            return Ok((used, State::Head(call)));
        };
        *response.headers_mut() = head.headers;
        self.head = Some(response);
        let state = match call.proceed() {
            Some(RecvResponseResult::RecvBody(call)) => State::Body(call),
            Some(RecvResponseResult::Cleanup(call)) => State::Ended {
                must_close: call.must_close_connection(),
            },
            Some(RecvResponseResult::Redirect(_)) | None => State::Ended { must_close: true },
        };
        Ok((used, state))
    }

    fn parse_body(
        &mut self,
        mut call: Call<RecvBody>,
    ) -> Result<(usize, State), ureq_proto::Error> {
        let mut decoded = vec![0; self.unparsed.len()];
        let (used, count) = call.read(&self.unparsed, &mut decoded)?;
        self.body.extend_from_slice(&decoded[..count]);
        if self.body.len() > MAX_BODY_BYTES {
            self.body.truncate(MAX_BODY_BYTES);
            return Ok((used, State::Ended { must_close: true }));
        }
        if !call.can_proceed() || call.body_mode() == BodyMode::CloseDelimited {
            return Ok((used, State::Body(call)));
        }
        let must_close = match call.proceed() {
            Some(RecvBodyResult::Cleanup(call)) => call.must_close_connection(),
            Some(RecvBodyResult::Redirect(_)) | None => true,
        };
        Ok((used, State::Ended { must_close }))
    }
}
