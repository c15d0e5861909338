//! Reads the traces in this folder.

use serde::Deserialize;

#[derive(Deserialize)]
struct TokenBucket {
    capacity: u64,
    /// Tokens, and seconds.
    rate_fraction: (u64, u64),
}

#[derive(Deserialize)]
struct FixedWindow {
    limit: u64,
    window_ms: u64,
}

#[derive(Deserialize)]
pub struct Trace {
    pub id: String,
    token_bucket: Option<TokenBucket>,
    fixed_window: Option<FixedWindow>,
    pub arrivals_ms: Vec<u64>,
    pub admitted: Vec<u8>,
    /// `None` for a refusal.
    #[allow(dead_code, reason = "only the replay tests read it")]
    pub delay_ms: Option<Vec<Option<f64>>>,
}

impl Trace {
    /// The same limit, as our flags.
    pub fn flags(&self) -> String {
        match (&self.token_bucket, &self.fixed_window) {
            (Some(TokenBucket { capacity, rate_fraction: (tokens, seconds) }), _) => {
                format!("--rate {tokens}/{seconds}s --burst {capacity}")
            }
            (_, Some(FixedWindow { limit, window_ms })) => {
                format!("--rate {limit}/{window_ms}ms --algorithm fixed-window")
            }
            _ => panic!("{} has no limit", self.id),
        }
    }
}

pub fn all() -> Vec<Trace> {
    let files = [
        include_str!("fixed-window.jsonl"),
        include_str!("guava.jsonl"),
        include_str!("limit-req.jsonl"),
        include_str!("spring-gateway.jsonl"),
    ];
    files
        .iter()
        .flat_map(|file| file.lines())
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}
