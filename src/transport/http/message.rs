//! Requests and replies as plain values.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use derive_more::Display;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use crate::model::{Error, ErrorKind, Result};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Text as one segment of a URL's path. Callers reject `.` and `..`, which no encoding protects.
pub fn segment(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// One request, relative to an endpoint.
#[derive(Clone, Display)]
#[display("{method} {path}")]
pub struct Request {
    pub method: Method,
    path: String,
    query: Vec<(&'static str, String)>,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Whether the request may change something. If so, it is retried only when it surely had no effect.
    pub writes: bool,
    /// A longer deadline for this request. The endpoint's own deadline applies if that is longer still.
    pub(super) timeout: Duration,
}

impl Request {
    /// A request for a path whose variable parts went through [`segment`].
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        let writes = method != Method::GET;
        let headers =
            HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static("application/json"))]);
        let (query, body, timeout) = Default::default();
        Self { method, path: path.into(), query, headers, body, writes, timeout }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn query(mut self, key: &'static str, value: impl Into<String>) -> Self {
        self.query.push((key, value.into()));
        self
    }

    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.insert(name, value);
        self
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body)
    }

    pub fn body(self, content_type: &'static str, body: &Value) -> Self {
        Self { body: body.to_string().into(), ..self }
            .header(header::CONTENT_TYPE, HeaderValue::from_static(content_type))
    }

    pub fn form(self, fields: &[(&str, &str)]) -> Self {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let content_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        Self { body: body.into(), ..self }.header(header::CONTENT_TYPE, content_type)
    }

    /// Marks a request that changes nothing despite its method.
    pub fn read_only(self) -> Self {
        Self { writes: false, ..self }
    }

    /// Marks a request that the server answers only when the work is done.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn path_and_query(&self) -> String {
        if self.query.is_empty() {
            return self.path.clone();
        }
        let mut query = form_urlencoded::Serializer::new(String::new());
        format!("{}?{}", self.path, query.extend_pairs(&self.query).finish())
    }

    /// The kind of error for a request that got no usable answer.
    pub(super) fn unanswered(&self) -> ErrorKind {
        if self.writes { ErrorKind::Uncertain } else { ErrorKind::Unreachable }
    }
}

/// A complete reply, of any status.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The request's method and path, for errors.
    call: String,
    unanswered: ErrorKind,
}

impl Reply {
    pub(super) fn new(request: &Request, response: http::Response<Bytes>) -> Self {
        let (head, body) = response.into_parts();
        let (call, unanswered) = (request.to_string(), request.unanswered());
        Self { status: head.status, headers: head.headers, body, call, unanswered }
    }

    /// Reads the body. The error quotes none of it, since it may hold secrets.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let mut reader = serde_json::Deserializer::from_slice(&self.body);
        serde_path_to_error::deserialize(&mut reader).map_err(|error| {
            let problem = match error.inner().is_data() {
                true => format!("has an unexpected shape at {}", error.path()),
                false => "is not JSON".into(),
            };
            self.unusable(format!("the reply {problem}"))
        })
    }

    /// The error for a successful status with a body that makes no sense.
    pub fn unusable(&self, problem: impl fmt::Display) -> Error {
        Error::new(self.unanswered, format!("{}: {problem}", self.call))
            .hint("Check the address, and any proxy in between")
    }

    /// The body on one line, for messages. HTML and long text are only described.
    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.body);
        if text.trim_start().starts_with('<') {
            return "an HTML page, probably from a proxy".into();
        }
        let line = text.split_whitespace().join(" ");
        // Cutting could leave half of an echoed secret, which would no longer be recognised.
        if line.len() > 4096 { format!("{} bytes of text", text.len()) } else { line }
    }

    /// The error for an unsuccessful status, given the server's own explanation.
    pub fn error(&self, explanation: impl fmt::Display) -> Error {
        let error =
            |kind| Error::new(kind, format!("{}: {}: {explanation}", self.call, self.status));
        match self.status.as_u16() {
            300..=399 => error(ErrorKind::Settings)
                .hint("Redirects are not followed: set the server's final address"),
            401 => error(ErrorKind::Denied).hint("Check the credentials; they may have expired"),
            403 => error(ErrorKind::Denied)
                .hint("Grant that right; `tautline doctor FILE` lists those that the resources in a file need"),
            409 => error(ErrorKind::Conflict),
            429 => error(ErrorKind::Unreachable)
                .hint("The server is limiting requests; the next run tries again"),
            408 | 500.. => error(self.unanswered),
            _ => error(ErrorKind::Rejected),
        }
    }
}
