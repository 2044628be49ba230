//! Codecs whose schemas use others, and those that may not register.

use millstream_core::{Error, Sink, Source};
use millstream_log::{Codec, Log, Start, Until};
use serde::{Deserialize, Serialize};

use crate::{Avro, JsonSchema, Protobuf, Schema, SchemaRegistry};

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
struct Money {
    #[prost(int64, tag = "1")]
    cents: i64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
struct Order {
    #[prost(message, required, tag = "1")]
    total: Money,
}

const ORDER: Order = Order { total: Money { cents: 7 } };
const MONEY: &str =
    r#"{"type": "record", "name": "Money", "fields": [{"name": "cents", "type": "long"}]}"#;

async fn round_trip<T: Clone + Send + Sync + 'static>(
    log: &Log,
    name: &str,
    codec: impl Codec<T>,
    value: T,
) -> Result<Vec<T>, Error> {
    let topic = log.topic(name, codec);
    Source::single(value).run_with(topic.value_sink()).await?;
    topic.values(Start::Beginning.until(Until::End)).run_with(Sink::collect()).await
}

#[tokio::test]
async fn each_format_takes_a_schema_that_refers_to_another() -> Result<(), Error> {
    let log = Log::in_memory().await?;
    let registry = SchemaRegistry::in_log(&log);

    registry.register("avro-money", &Schema::avro(MONEY)).await?;
    let order =
        r#"{"type": "record", "name": "Order", "fields": [{"name": "total", "type": "Money"}]}"#;
    let avro =
        Avro::with_references(&registry, Schema::avro(order).reference("Money", "avro-money", 1))
            .await?;
    assert_eq!(round_trip(&log, "a", avro.registered(&registry, "a-value"), ORDER).await?, [ORDER]);

    let money = "syntax = 'proto3'; message Money { int64 cents = 1; }";
    registry.register("proto-money", &Schema::protobuf(money)).await?;
    let order = Schema::protobuf(
        "syntax = 'proto3'; import 'money.proto'; message Order { Money total = 1; }",
    );
    let protobuf = Protobuf::with_references(
        &registry,
        order.reference("money.proto", "proto-money", 1),
        "Order",
    )
    .await?;
    assert_eq!(
        round_trip(&log, "p", protobuf.registered(&registry, "p-value"), ORDER).await?,
        [ORDER]
    );

    registry
        .register("json-money", &Schema::json(r#"{"properties": {"cents": {"maximum": 9}}}"#))
        .await?;
    let order = Schema::json(r#"{"properties": {"total": {"$ref": "money.json"}}}"#);
    let json =
        JsonSchema::with_references(&registry, order.reference("money.json", "json-money", 1))
            .await?;
    let json = json.registered(&registry, "j-value");
    assert_eq!(round_trip(&log, "j", json.clone(), ORDER).await?, [ORDER]);
    let refused = round_trip(&log, "j", json, Order { total: Money { cents: 10 } }).await;
    assert!(refused.unwrap_err().to_string().contains("cents"));
    Ok(())
}

#[tokio::test]
async fn a_codec_that_may_not_register_fails_until_someone_else_has() -> Result<(), Error> {
    let log = Log::in_memory().await?;
    let registry = SchemaRegistry::in_log(&log);
    let codec = Avro::new(MONEY)?.registered(&registry, "t-value").without_registering();
    assert!(round_trip(&log, "t", codec.clone(), ORDER.total).await.is_err());
    assert!(registry.subjects().await?.is_empty());
    registry.register("t-value", &Schema::avro(MONEY)).await?;
    assert_eq!(round_trip(&log, "t", codec, ORDER.total).await?, [ORDER.total]);
    Ok(())
}
