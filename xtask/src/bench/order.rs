//! The order in which subjects take their turns in a round.
//!
//! A subject runs faster when its tables are still in the CPU's cache, so its place in the order
//! matters. Subjects are numbered from 0, and the first `builds` of them are builds of the agent. Two
//! builds swap places at regular intervals, so that each spends as many rounds in each place.

/// Forwards in even rounds, and backwards in odd ones. The builds swap places every two rounds.
pub fn back_and_forth(subjects: usize, builds: usize, round: u32) -> Vec<usize> {
    let mut order = with_builds_swapped(subjects, builds, round as usize / 2);
    if round % 2 == 1 {
        order.reverse();
    }
    order
}

/// Each round starts with the next subject. The builds swap places once every subject has started.
pub fn rotating(subjects: usize, builds: usize, round: u32) -> Vec<usize> {
    let mut order = with_builds_swapped(subjects, builds, round as usize / subjects);
    order.rotate_left(round as usize % subjects);
    order
}

fn with_builds_swapped(subjects: usize, builds: usize, swaps: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..subjects).collect();
    order[..builds].rotate_left(swaps % builds);
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_builds_get_the_same_places_and_the_same_neighbours() {
        for (order, subjects) in [(back_and_forth as fn(_, _, _) -> _, 4), (rotating, 5)] {
            let mut rounds: Vec<Vec<_>> = (0..40).map(|round| order(subjects, 2, round)).collect();
            let other_build = |&subject: &usize| if subject < 2 { 1 - subject } else { subject };
            let mut mirrored: Vec<Vec<_>> =
                rounds.iter().map(|round| round.iter().map(other_build).collect()).collect();
            rounds.sort();
            mirrored.sort();
            assert_eq!(rounds, mirrored);
        }
    }
}
