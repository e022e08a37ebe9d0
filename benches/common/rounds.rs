//! Medians over interleaved rounds, so that a noisy moment costs every entrant alike.

/// Runs each entrant once a round, after one round to warm up, and gives each one's median.
pub fn medians<T>(rounds: usize, entrants: &[T], mut measure: impl FnMut(&T) -> f64) -> Vec<f64> {
    let mut samples = vec![Vec::new(); entrants.len()];
    for round in 0..=rounds {
        // Each round starts one entrant later, so that none is always first.
        for index in (0..entrants.len()).map(|turn| (turn + round) % entrants.len()) {
            let sample = measure(&entrants[index]);
            if round > 0 {
                samples[index].push(sample);
            }
        }
    }
    let median = |mut samples: Vec<f64>| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    };
    samples.into_iter().map(median).collect()
}
