//! Millstream's producer, consumer and admin client.
