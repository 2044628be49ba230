//! AlterConfigs: replaces all of a resource's configs.

use millstream_cluster::{ConfigChange, ConfigOperation};
use millstream_protocol::messages::*;

use super::{Caller, describe_configs, wire};

pub(super) async fn handle(
    caller: &Caller<'_>,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let change = |AlterableConfig { name, value }| ConfigChange {
        name,
        operation: value.map_or(ConfigOperation::Delete, ConfigOperation::Set),
    };
    let mut responses = Vec::new();
    for AlterConfigsResource { resource_type, resource_name, configs } in request.resources {
        let replaced = caller.node.catalog.change_unless(request.validate_only, |controller| {
            let scope = describe_configs::scope(
                caller,
                controller.metadata,
                resource_type,
                &resource_name,
            )?;
            Ok((controller.replace_configs(scope, configs.into_iter().map(change).collect())?, ()))
        });
        let (error_code, error_message) = wire::code_and_message(replaced.await);
        responses.push(AlterConfigsResourceResponse {
            error_code,
            error_message,
            resource_type,
            resource_name,
        });
    }
    AlterConfigsResponse { responses, ..Default::default() }
}
