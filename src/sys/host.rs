//! The machine's users and groups.

pub fn user_id() -> u32 {
    uzers::get_current_uid()
}

/// `None` if the user database has no entry for the current user.
pub fn user_name() -> Option<String> {
    let name = uzers::get_current_username()?;
    Some(name.to_string_lossy().into_owned())
}

pub fn group_id(name: &str) -> Option<u32> {
    uzers::get_group_by_name(name).map(|group| group.gid())
}
