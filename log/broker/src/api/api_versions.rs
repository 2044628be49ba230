//! ApiVersions: what is served.

use millstream_protocol::messages::*;
use millstream_protocol::{ApiKey, ErrorCode};

use super::{Caller, DISPATCHED};

const TRANSACTION_FEATURE: &str = "transaction.version";
const TRANSACTION_VERSION: i16 = 2;

pub(super) async fn handle(_: &Caller<'_>, _: ApiVersionsRequest) -> ApiVersionsResponse {
    // librdkafka stops compressing unless Produce is advertised from 0. Those are still refused.
    let produce = ApiVersion { min_version: 0, ..versions_of(ApiKey::Produce) };
    ApiVersionsResponse {
        api_keys: [produce]
            .into_iter()
            .chain(DISPATCHED.iter().copied().map(versions_of))
            .collect(),
        supported_features: vec![SupportedFeatureKey {
            name: TRANSACTION_FEATURE.into(),
            // Clients that ask below version 4 fail on a minimum of 0.
            min_version: 1,
            max_version: TRANSACTION_VERSION,
        }],
        finalized_features_epoch: 0,
        finalized_features: vec![FinalizedFeatureKey {
            name: TRANSACTION_FEATURE.into(),
            min_version_level: TRANSACTION_VERSION,
            max_version_level: TRANSACTION_VERSION,
        }],
        ..Default::default()
    }
}

pub(super) fn refusal(error_code: ErrorCode) -> ApiVersionsResponse {
    let api_keys = vec![versions_of(ApiKey::ApiVersions)];
    ApiVersionsResponse { error_code, api_keys, ..Default::default() }
}

fn versions_of(api: ApiKey) -> ApiVersion {
    let (min_version, max_version) = api.versions().into_inner();
    ApiVersion { api_key: api.code(), min_version, max_version }
}
