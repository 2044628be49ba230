//! Requests and responses with their headers.
//!
//! Encoding gives a [`Frame`] with its four-byte size prefix. Decoding takes the bytes after that
//! prefix, as a length-delimited codec hands them out, and ignores trailing ones as Kafka does.

use std::sync::Arc;

use bytes::Bytes;

use crate::wire::{Reader, Wire, Writer};
use crate::{ApiKey, DecodeError, EncodeError, ErrorCode, Frame, Request, Response};

/// A request as a connection carries it.
///
/// A connection is a `tower::Service<Call, Response = Option<Response>, Error = io::Error>`.
/// Calls take effect in the order they are made, `None` answers a produce with `acks=0`, and an
/// error closes the connection.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// The version of the request, and so of its response.
    pub version: i16,
    /// The name the client gives itself; empty if it gives none.
    pub client_id: Arc<str>,
    /// What is asked.
    pub request: Request,
}

/// Why a frame is not a [`Call`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum CallError {
    #[error("API key {0} is not supported")]
    UnknownApi(i16),
    /// For ApiVersions, the broker answers this at version 0 and keeps the connection.
    #[error("version {version} of {api_key:?} is not supported")]
    UnsupportedVersion { api_key: ApiKey, version: i16, correlation_id: i32 },
    #[error("malformed request: {0}")]
    Malformed(#[from] DecodeError),
}

impl Call {
    /// Whether the broker answers: it does, except to a produce with `acks=0`.
    pub fn expects_response(&self) -> bool {
        !matches!(&self.request, Request::Produce(produce) if produce.acks == 0)
    }

    /// Encodes the size, header and request.
    pub fn encode(&self, correlation_id: i32) -> Result<Frame, EncodeError> {
        let api_key = self.request.api_key();
        let mut writer = Writer::new(self.version, false);
        api_key.code().write(&mut writer);
        self.version.write(&mut writer);
        correlation_id.write(&mut writer);
        // Never compact, so that any broker can read the header of a too-new ApiVersions.
        writer.string(&self.client_id);
        writer.set_flexible(api_key.is_flexible(self.version));
        writer.tagged_fields(&[]);
        self.request.body().write(&mut writer);
        writer.into_frame()
    }

    /// Decodes a frame without its size prefix into its correlation id and call.
    pub fn decode(frame: Bytes) -> Result<(i32, Call), CallError> {
        let mut reader = Reader::new(frame);
        let code = i16::read(&mut reader)?;
        let version = i16::read(&mut reader)?;
        let correlation_id = i32::read(&mut reader)?;
        let api_key = ApiKey::from_code(code).ok_or(CallError::UnknownApi(code))?;
        if !api_key.versions().contains(&version) {
            return Err(CallError::UnsupportedVersion { api_key, version, correlation_id });
        }
        let client_id = Option::<String>::read(&mut reader)?.unwrap_or_default().into();
        reader.set_format(version, api_key.is_flexible(version));
        reader.tagged_fields(&mut |_, _| Ok(()))?;
        let request = Request::read(api_key, &mut reader)?;
        Ok((correlation_id, Call { version, client_id, request }))
    }
}

impl Response {
    /// Encodes the size, header and response.
    pub fn encode(&self, version: i16, correlation_id: i32) -> Result<Frame, EncodeError> {
        let api_key = self.api_key();
        let mut writer = Writer::new(version, api_key.is_flexible(version));
        correlation_id.write(&mut writer);
        if api_key != ApiKey::ApiVersions {
            writer.tagged_fields(&[]);
        }
        self.body().write(&mut writer);
        writer.into_frame()
    }

    /// Decodes a frame without its size prefix into its correlation id and response, given the
    /// API and version of the request.
    pub fn decode(api_key: ApiKey, version: i16, frame: Bytes) -> Result<(i32, Self), DecodeError> {
        let mut reader = Reader::new(frame);
        reader.set_format(version, api_key.is_flexible(version));
        let correlation_id = i32::read(&mut reader)?;
        if api_key != ApiKey::ApiVersions {
            reader.tagged_fields(&mut |_, _| Ok(()))?;
        } else if reader.remaining().starts_with(&ErrorCode::UNSUPPORTED_VERSION.0.to_be_bytes()) {
            // A broker that does not know the version asked for answers at version 0.
            reader.set_format(0, false);
        }
        Ok((correlation_id, Self::read(api_key, &mut reader)?))
    }
}
