//! The commands that inspect, fix and delete the letters of a summary's first row.

use crate::cli::Context;
use crate::cli::table::Screen;
use crate::event::Reason;
use crate::queue::FaultGroup;

/// Empty if no options select exactly that row.
pub fn for_largest(groups: &[FaultGroup], screen: Screen, context: &Context) -> String {
    let largest = &groups[0];
    if largest.overflow || largest.group.is_some() {
        return String::new();
    }
    let mut text = "\n".to_owned();
    let mut advise = |words: &str, command: &str| {
        text += &screen.wrap("", words);
        text += &screen.command_line(&context.command_for(&largest.queue, command));
    };
    if largest.cause.is_none() && largest.messages_differ {
        let words = "The first row's messages differ, so it may have several causes. To see them:";
        advise(words, "dlq summary --by cause");
        return text;
    }
    let selection = options_selecting(largest, groups);
    let sample_id = largest.sample_id.short();
    advise(
        "To look at a letter of the first row:",
        &format!("dlq inspect {sample_id}"),
    );
    if largest.reason == Reason::Invalid {
        advise(
            "To make it valid JSON in an editor:",
            &format!("dlq edit {sample_id}"),
        );
    } else {
        advise(
            "If the letters are wrong, to try out a fix:",
            &format!("dlq edit {selection} --dry-run --jq '.payload.KEY = NEW'"),
        );
    }
    advise(
        "To send them again, once they or the endpoint are mended:",
        &format!("dlq replay {selection}"),
    );
    advise(
        "To delete them, and keep a copy that `dlq import` can bring back:",
        &format!("dlq purge {selection} --archive purged.jsonl"),
    );
    text
}

/// The fewest options that select this group's letters.
fn options_selecting(group: &FaultGroup, groups: &[FaultGroup]) -> String {
    if let Some(cause) = group.cause {
        return format!("--cause {cause}");
    }
    let by_reason = format!("--reason {}", group.reason);
    let Some(code) = &group.code else {
        return by_reason;
    };
    let by_code = format!("--code {}", shlex::try_quote(code).unwrap_or_default());
    let shares_code = |other: &FaultGroup| {
        other.queue == group.queue && other.code == group.code && other.reason != group.reason
    };
    if groups.iter().any(shares_code) {
        format!("{by_reason} {by_code}")
    } else {
        by_code
    }
}
