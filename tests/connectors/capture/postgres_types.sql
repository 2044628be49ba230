CREATE EXTENSION hstore;
CREATE TYPE mood AS ENUM ('calm', 'wild');
CREATE DOMAIN price AS numeric(8, 3);
CREATE TABLE kinds (
    id int PRIMARY KEY,
    small smallint, big bigint NOT NULL, single real, double double precision, flag boolean,
    words text NOT NULL, bounded varchar(20), padded char(4), unique_id uuid,
    exact numeric(6, 2), whole numeric(40), free numeric, cash money,
    day date, clock time, clock_ms time(3), zoned_clock timetz,
    moment timestamp, moment_ms timestamp(3), instant timestamptz, instant_ms timestamptz(3),
    span interval, bytes bytea, one_bit bit, bits bit(10), some_bits varbit,
    document json, binary_document jsonb, pairs hstore,
    numbers int[], names text[], amounts numeric(6, 2)[], days date[], blobs bytea[], moods mood[],
    feeling mood, numbers_between int4range, address inet, markup xml, cost price, search tsvector,
    place tid
);
CREATE PROCEDURE fill(first int) LANGUAGE sql AS $fill$
INSERT INTO kinds VALUES
(first, -32768, 9007199254740993, 1.5, 0.1, true,
 E'say "hi"\n€\\', 'short', 'ab', '0b5f2a3c-1d4e-4f60-8a7b-9c0d1e2f3a4b',
 12.34, 1234567890123456789012345678901234567890, -12.340, 1234.56,
 '2024-03-01', '10:30:00.5', '10:30:00.123', '10:30:00.5+02',
 '2024-03-01 10:30:00.123456', '2024-03-01 10:30:00.12', '2024-03-01 10:30:00.5+02', '2024-03-01 10:30:00+00',
 '1 month 2 days 3 hours', '\x00ff10', '1', '0100000101', '0101',
 '{"b": 1,  "a": 2}', '{"n": 9007199254740993}', 'a=>1, "b c"=>NULL',
 '{1,NULL,3}', '{"a,b","NULL",NULL,"q\"t",""}', '{1.5,-2}', '{2024-03-01}', ARRAY['\x00ff'::bytea], '{calm,wild}',
 'wild', '[1,5)', '10.0.0.1/8', '<a>b</a>', 9.5, 'a b', '(0,1)'),
(first + 1, 0, -1, 2, 1e100, false,
 '', '', '', '00000000-0000-0000-0000-000000000000',
 -0.01, 0, 1200, -0.05,
 '1969-12-31', '00:00:00', '23:59:59.999', '01:00:00+05:30',
 '1969-12-31 23:59:59.999999', '1900-01-01 00:00:00', '1969-12-31 23:59:59.999999+00', '2024-03-01 10:30:00.12+00',
 '-1 year -2 months 3 days -04:05:06.5', '', '0', '0000000000', '000000001',
 'null', '[]', '',
 '{}', '{}', '{}', '{}', '{}', '{}',
 'calm', 'empty', '::1', '', 0, '', NULL);
INSERT INTO kinds (id, big, words) VALUES (first + 2, 7, 'nulls');
$fill$;
