//! The machine's users and groups.

use std::sync::LazyLock;

pub fn user_id() -> u32 {
    uzers::get_current_uid()
}

/// Who is running this process, as an event's history and the transaction log name them.
pub fn person() -> &'static str {
    static PERSON: LazyLock<String> = LazyLock::new(|| {
        let user = match uzers::get_current_username() {
            Some(name) => name.to_string_lossy().into_owned(),
            None => {
                let claimed = std::env::var("USER").unwrap_or_default();
                format!("{claimed:.64} (uid {})", user_id())
            }
        };
        match std::env::var("SUDO_USER") {
            Ok(caller) => format!("{caller:.64} as {user}"),
            Err(_) => user,
        }
    });
    &PERSON
}

pub fn group_id(name: &str) -> Option<u32> {
    uzers::get_group_by_name(name).map(|group| group.gid())
}
