-- The triggers keep the totals, so that neither a cap nor a report has to read the calls.

CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    at REAL, day TEXT, turn TEXT, session TEXT,
    root_turn TEXT, root_session TEXT, budget TEXT,
    origin TEXT, purpose TEXT, model TEXT, outcome TEXT,
    input_tokens INTEGER, output_tokens INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER,
    hour_cache INTEGER, cost REAL, pending INTEGER
);

CREATE INDEX pending ON calls (id) WHERE pending;

CREATE TABLE totals (
    day TEXT, root_session TEXT, origin TEXT, purpose TEXT, model TEXT, outcome TEXT,
    calls INTEGER, unpriced INTEGER, cost REAL,
    input_tokens INTEGER, output_tokens INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER,
    PRIMARY KEY (day, root_session, origin, purpose, model, outcome)
) WITHOUT ROWID;

CREATE INDEX by_session ON totals (root_session);

CREATE TABLE accounts (name TEXT PRIMARY KEY, dollars REAL, tokens INTEGER) WITHOUT ROWID;

CREATE TABLE roots (
    turn TEXT PRIMARY KEY, root_turn TEXT, session TEXT, budget TEXT, origin TEXT
) WITHOUT ROWID;

-- The estimates of calls that are under way.
CREATE TABLE holds (
    id TEXT PRIMARY KEY, until REAL, turn TEXT, session TEXT, day TEXT, dollars REAL, tokens INTEGER
) WITHOUT ROWID;

CREATE TRIGGER counted AFTER INSERT ON calls BEGIN
    INSERT INTO totals VALUES (
        new.day, new.root_session, new.origin, new.purpose, new.model, new.outcome,
        1, new.cost IS NULL, ifnull(new.cost, 0),
        new.input_tokens, new.output_tokens, new.cache_read_tokens, new.cache_write_tokens
    ) ON CONFLICT DO UPDATE SET
        calls = calls + 1,
        unpriced = unpriced + excluded.unpriced,
        cost = cost + excluded.cost,
        input_tokens = input_tokens + excluded.input_tokens,
        output_tokens = output_tokens + excluded.output_tokens,
        cache_read_tokens = cache_read_tokens + excluded.cache_read_tokens,
        cache_write_tokens = cache_write_tokens + excluded.cache_write_tokens;
    INSERT INTO accounts VALUES
        ('turn ' || new.root_turn, ifnull(new.cost, 0), new.input_tokens + new.output_tokens),
        (new.budget, ifnull(new.cost, 0), new.input_tokens + new.output_tokens),
        ('day ' || new.day, ifnull(new.cost, 0), new.input_tokens + new.output_tokens)
    ON CONFLICT DO UPDATE SET
        dollars = dollars + excluded.dollars, tokens = tokens + excluded.tokens;
END;

CREATE TRIGGER priced AFTER UPDATE OF cost ON calls WHEN new.cost IS NOT NULL BEGIN
    UPDATE totals SET unpriced = unpriced - 1, cost = cost + new.cost
    WHERE (day, root_session, origin, purpose, model, outcome)
        = (new.day, new.root_session, new.origin, new.purpose, new.model, new.outcome);
    UPDATE accounts SET dollars = dollars + new.cost
    WHERE name IN ('turn ' || new.root_turn, new.budget, 'day ' || new.day);
END;
