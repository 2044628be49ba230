//! Which names a topic can have, and which are Millstream's own.

/// The topic in which workers keep connectors.
pub const CONNECTORS_TOPIC: &str = "millstream-connectors";
/// The schema registry's topic.
pub const SCHEMAS_TOPIC: &str = "millstream-schemas";
/// After a source's name, the topic of its positions.
pub const POSITIONS_SUFFIX: &str = "-millstream-positions";
/// After an app's name, its control topic.
pub const APP_SUFFIX: &str = "-millstream-app";

const MAX_BYTES: usize = 249;

/// Whether a topic's name can have this character.
pub fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}

/// Refuses a name that Kafka would refuse. A legal name is also a safe file name.
pub fn check_topic_name(name: &str) -> Result<(), String> {
    Err(if name.is_empty() {
        "a topic name cannot be empty".to_owned()
    } else if name.len() > MAX_BYTES {
        format!("a topic name has at most {MAX_BYTES} characters, not {}", name.len())
    } else if name == "." || name == ".." {
        format!("a topic cannot be named {name:?}")
    } else if let Some(illegal) = name.chars().find(|c| !is_allowed(*c)) {
        format!(
            "topic name {name:?} contains {illegal:?}; use ASCII letters, digits, '.', '_' and '-'"
        )
    } else {
        return Ok(());
    })
}

/// Whether a broker, an app, a worker or the registry keeps the topic for itself, going by its name.
pub fn is_own_topic(name: &str) -> bool {
    name.starts_with("__")
        || [CONNECTORS_TOPIC, SCHEMAS_TOPIC].contains(&name)
        || [POSITIONS_SUFFIX, APP_SUFFIX, "-changelog", "-repartition"]
            .iter()
            .any(|it| name.ends_with(it))
        || name.contains("-savepoint-")
}

#[cfg(test)]
mod tests {
    use super::is_own_topic;

    #[test]
    fn every_kind_of_topic_that_millstream_makes_is_its_own() {
        let own = "__consumer_offsets millstream-connectors millstream-schemas a-millstream-positions \
            a-millstream-app a-b-changelog a-b-repartition a-savepoint-v1";
        assert!(own.split(' ').all(is_own_topic));
        assert!(
            !"orders _orders changelog savepoint-notes millstream".split(' ').any(is_own_topic)
        );
    }
}
