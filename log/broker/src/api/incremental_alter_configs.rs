//! IncrementalAlterConfigs: changes some of a resource's configs.

use millstream_cluster::{ConfigChange, ConfigOperation, Refusal};
use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;

use super::{Caller, describe_configs, wire};

pub(super) async fn handle(
    caller: &Caller<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let mut responses = Vec::new();
    for IncrementalAlterConfigsResource { resource_type, resource_name, configs } in
        request.resources
    {
        let altered = caller.node.catalog.change_unless(request.validate_only, |controller| {
            let changes = configs.into_iter().map(change).collect::<Result<Vec<_>, _>>()?;
            let scope = describe_configs::scope(
                caller,
                controller.metadata,
                resource_type,
                &resource_name,
            )?;
            Ok((controller.alter_configs(scope, &changes)?, ()))
        });
        let (error_code, error_message) = wire::code_and_message(altered.await);
        responses.push(AlterConfigsResourceResponse {
            error_code,
            error_message,
            resource_type,
            resource_name,
        });
    }
    IncrementalAlterConfigsResponse { responses, ..Default::default() }
}

fn change(config: IncrementalAlterableConfig) -> Result<ConfigChange, Refusal> {
    let operation = match (config.config_operation, config.value) {
        (0, Some(value)) => ConfigOperation::Set(value),
        (1, _) => ConfigOperation::Delete,
        (2, Some(items)) => ConfigOperation::Append(items),
        (3, Some(items)) => ConfigOperation::Subtract(items),
        (operation, _) => {
            let message = format!("config operation {operation} is unknown or lacks its value");
            return Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
        }
    };
    Ok(ConfigChange { name: config.name, operation })
}
