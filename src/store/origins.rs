//! Which input each event of a batch was made from, where an input may give none or several. It is not stored.

#[derive(Clone, Debug, Default)]
pub struct Origins {
    /// For each event, the number of its input. They never fall.
    of_events: Vec<usize>,
    input_count: usize,
}

impl Origins {
    /// Notes that the next input gave this many events.
    pub fn push_input(&mut self, events: usize) {
        let origins = std::iter::repeat_n(self.input_count, events);
        self.of_events.extend(origins);
        self.input_count += 1;
    }

    /// The origins of the events with these numbers.
    pub(super) fn select(&self, numbers: &[usize]) -> Self {
        Self {
            of_events: numbers.iter().map(|n| self.of_events[*n]).collect(),
            input_count: self.input_count,
        }
    }

    /// The most events, up to `count`, that end where an input does.
    pub fn round_down(&self, count: usize) -> usize {
        match self.of_events.get(count) {
            Some(next) => self.of_events.partition_point(|input| input < next),
            None => count,
        }
    }

    /// The fewest events, from `count` on, that end where an input does.
    pub fn round_up(&self, count: usize) -> usize {
        match self.of_events[..count].last() {
            Some(last) => self.of_events.partition_point(|input| input <= last),
            None => 0,
        }
    }

    /// The number of the input that event `n` was made from.
    pub fn input_of(&self, n: usize) -> usize {
        self.of_events[n]
    }

    pub fn gave_no_event(&self, input: usize) -> bool {
        self.of_events.binary_search(&input).is_err()
    }

    pub fn input_count(&self) -> usize {
        self.input_count
    }

    /// How many inputs the first `count` events reach over.
    pub fn inputs_up_to(&self, count: usize) -> usize {
        self.of_events[..count].last().map_or(0, |last| last + 1)
    }

    /// How many of the first `inputs` gave no event.
    pub fn filtered_among(&self, inputs: usize) -> u64 {
        let end = self.of_events.partition_point(|input| *input < inputs);
        let with_events = self.of_events[..end].chunk_by(|a, b| a == b).count();
        (inputs - with_events) as u64
    }
}
