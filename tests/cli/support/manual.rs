//! The configurations that the manual gives to copy.

use super::{PROJECT, Rig, events};

impl Rig {
    /// With the page's first configuration that has these `words`, and the events 1 to 3 in its queue.
    /// Each of `changes` replaces some text of it, such as a host.
    #[track_caller]
    pub fn as_documented(page: &str, words: &str, changes: &[(&str, &str)]) -> Self {
        let text = std::fs::read_to_string(format!("{PROJECT}/docs/{page}")).unwrap();
        let mut blocks = text.split("```").filter_map(|it| it.strip_prefix("toml\n"));
        let mut config = blocks.find(|it| it.contains(words)).unwrap().to_owned();
        for (old, new) in changes {
            assert!(config.contains(old), "no `{old}` in: {config}");
            config = config.replace(old, new);
        }
        assert!(!config.contains("example.com"), "{config}");
        let (_, rest) = config.split_once("[queues.").unwrap();
        let (queue, _) = rest.split_once(']').unwrap();
        let rig = Self::new();
        rig.configure(&config);
        rig.write("s/token", "made-up-secret\n");
        rig.feed(&format!("enqueue -q {queue}"), events(1..=3))
            .exits(0);
        rig
    }
}
