use super::{Secrets, hide_opaque_parts};

fn hide(secret: &str, text: &str) -> String {
    let mut secrets = Secrets::default();
    secrets.add(secret);
    secrets.hide(text)
}

/// Escapes some characters, as one library or another would.
fn escape_some(text: &str, random: &mut fastrand::Rng) -> String {
    let style = random.u8(..5);
    let mut escaped = String::new();
    for c in text.chars() {
        let bytes = c.to_string().into_bytes();
        match style {
            _ if c.is_ascii_alphanumeric() && random.u8(..8) > 0 => escaped.push(c),
            0 => escaped.extend(bytes.iter().map(|byte| format!("%{byte:02x}"))),
            1 => escaped.extend(bytes.iter().map(|byte| format!("%{byte:02X}"))),
            2 => escaped += &format!("&#{};", u32::from(c)),
            3 => escaped += &format!("&#x{:X};", u32::from(c)),
            _ => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    escaped += &format!("\\u{unit:04x}");
                }
            }
        }
    }
    escaped
}

#[test]
fn any_secret_is_hidden_under_any_layers_of_escapes() {
    let alphabet: Vec<char> = "abcXYZ019+/= %&;\\\"<é🔑".chars().collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let length = random.usize(4..30);
        let secret: String = (0..length)
            .map(|_| alphabet[random.usize(..alphabet.len())])
            .collect();
        let mut echo = secret.clone();
        for _ in 0..random.u8(..4) {
            echo = escape_some(&echo, &mut random);
        }
        let shown = hide(&secret, &format!("no ({echo}) here"));
        assert_eq!(shown, "no ([hidden]) here", "{secret} as {echo}");
    }
}

#[test]
fn an_echo_is_hidden_and_the_words_around_it_are_not() {
    let token = "tK9+wq/Zr7Lm2Xv5Bn8=";
    for (secret, text, shown) in [
        (token, r"<tK9\u002bwq\/Zr7Lm2Xv5Bn8%3d>", "<[hidden]>"),
        (
            token,
            "<tK9&plus;wq&sol;Zr7Lm2Xv5Bn8&equals;>",
            "<[hidden]>",
        ),
        (token, "<tK9 wq/Zr7Lm2Xv5Bn8=>", "<[hidden]>"),
        (token, "<tK9%2Bwq/Z>", "<[hidden]>"),
        (token, "<q/Zr7Lm2Xv5B>", "<[hidden]>"),
        (
            token,
            "key tK9+w****Bn8= is bad",
            "key [hidden]****[hidden] is bad",
        ),
        (token, "cut at tK9+w", "cut at [hidden]"),
        (token, "Zr7Lm2 is chance", "Zr7Lm2 is chance"),
        ("pa%41ss\"x", r#"<pa%41ss\"x>"#, "<[hidden]>"),
        ("41secret", "100%41secret", "100%[hidden]"),
        (
            "hush-hush",
            "AUTH AG1lAGh1c2gtaHVzaA==",
            "AUTH AG1lAG[hidden]A==",
        ),
        ("password123", "wrong password", "wrong password"),
        ("abc", "abc", "abc"),
        (
            "postgres://me:hush@db.example.com/orders",
            "db.example.com refused hush",
            "db.example.com refused [hidden]",
        ),
    ] {
        assert_eq!(hide(secret, text), shown, "{text}");
    }
}

#[test]
fn a_path_keeps_its_names_and_loses_its_keys() {
    for path in [
        "/api/v2/customer-notifications/IncomingWebhookReceiver",
        "/logs-k8s-production-2031.03.04/_bulk",
        "/orders/{{ .payload.customer_identifier }}/${SLACK_WEBHOOK_SECRET}",
    ] {
        assert_eq!(hide_opaque_parts(path), path);
    }
    for key in [
        "Hn4Rt8Yp2Ws6Kd0Fg3Jm7Qz1",
        "qhzkrwmxbtnfjdlspvgcyaeoiu",
        "3f2b8c1e-77aa-4d09-b6e5-0c9d1f4a2e68",
        "bot4815162342:AAx-9fK_2mQ",
        "481516234248151623",
    ] {
        let shown = hide_opaque_parts(&format!("/hooks/{key}/{key}{{{{ .id }}}}"));
        assert_eq!(shown, "/hooks/[hidden]/[hidden]{{ .id }}");
    }
}
