//! Where a request goes and whether it is let in, compared with curl.

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::gateways::{Ports, Squid, start_haproxy, start_web_server};
use crate::support::{Rig, wait_for};

use Way::{Direct, OtherProxy, Proxy, Refused};

#[test]
fn plain_http_goes_to_the_proxy_as_a_whole_url_unless_it_is_exempt() {
    let (direct, proxy) = (Endpoint::rejecting(&[]), Endpoint::rejecting(&[]));
    let rig = Rig::holding(6, &direct.to());
    for (variables, flags) in [
        ("http_proxy=$P", ""),
        ("no_proxy='*'", "--proxy $P"),
        ("https_proxy=$P", ""),
        ("HTTP_PROXY=$P", ""),
        ("http_proxy=$P NO_PROXY= no_proxy='a, 127.0.0.0/8'", ""),
        ("all_proxy=$P", "--proxy none"),
    ] {
        let address = proxy.address;
        let line = format!("P=http://{address}; {variables} spool forward --limit 1 {flags}");
        rig.sh(&line).exits(0);
    }
    assert_eq!(
        (proxy.taken(), direct.taken()),
        (vec![1, 2], vec![3, 4, 5, 6])
    );
    let expected = format!("POST http://{}/in HTTP/1.1", direct.address);
    assert_eq!(proxy.requests()[0].target, expected);
}

#[test]
fn a_proxys_refusal_is_an_outage_whatever_the_rules_and_its_login_is_never_shown() {
    let proxy = Endpoint::new(|request| {
        let login = request.headers["proxy-authorization"].clone();
        Reply::With(403, "X-Squid-Error: ERR_ACCESS_DENIED 0\r\n".into(), login)
    });
    let settings = format!(
        "proxy = 'http://me:hush%21@{}'\nrules = [{{ codes = ['http:403'], then = 'reject' }}]",
        proxy.address
    );
    let rig = Rig::holding(2, &settings);
    for scheme in ["http", "https"] {
        let ran = rig.run(&format!("forward --to {scheme}://{}/", proxy.address));
        let ran = ran.exits(75).says("does not allow");
        assert!(!ran.err.contains("hush") && !ran.err.contains("bWU6"));
    }
    let tunnel = proxy.requests().pop().unwrap();
    assert_eq!(tunnel.target, format!("CONNECT {} HTTP/1.1", proxy.address));
    assert_eq!(tunnel.headers["proxy-authorization"], "Basic bWU6aHVzaCE=");

    // An answer that is quoted has the login hidden.
    proxy.answer(|request| {
        Reply::With(
            503,
            String::new(),
            request.headers["proxy-authorization"].clone(),
        )
    });
    rig.run(&format!("forward --to http://{}/", proxy.address))
        .exits(75)
        .says("Basic [hidden]");
    assert!(rig.lanes() == [2, 0, 0, 0] && !rig.stores("hush") && !rig.stores("bWU6"));
}

#[test]
fn a_direct_connection_that_fails_says_that_the_upper_case_variable_is_not_read() {
    let mut ports = Ports::default();
    let address = format!("127.0.0.1:{}", ports.take());
    let rig = Rig::holding(1, &format!("to = 'http://{address}/'"));
    rig.sh(&format!("HTTP_PROXY={address} spool forward"))
        .exits(75)
        .says("set http_proxy");
}

#[test]
fn a_socks_proxy_is_refused_by_the_name_of_its_variable() {
    let rig = Rig::holding(1, &Endpoint::rejecting(&[]).to());
    let ran = rig.sh("ALL_PROXY=socks5://me:hush@127.0.0.1:1 spool forward");
    let ran = ran.exits(2).says("ALL_PROXY").says("SOCKS");
    assert!(!ran.err.contains("hush"));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Direct,
    Proxy,
    OtherProxy,
    /// With what spool says of it.
    Refused(&'static str),
}

/// A command line without the command: variables, a URL, and spool's flags. Then what curl and spool both do.
type SetUp = (&'static str, &'static str, &'static str, Way);

const CA: &str = "--ca-file ca.pem";

/// `$P` and `$Q` are open proxies, `$L` wants a login, `$T` is `$P` behind TLS, and nothing listens at `$DOWN`.
#[rustfmt::skip]
const PROXIES: &[SetUp] = &[
    ("", "$HTTP", "", Direct),
    ("http_proxy=http://$P", "$HTTP", "", Proxy),
    ("http_proxy=$P", "$HTTP", "", Proxy),
    ("http_proxy=http://$P/", "$HTTP", "", Proxy),
    ("HTTP_PROXY=$P", "$HTTP", "", Direct),
    ("https_proxy=$P", "$HTTP", "", Direct),
    ("all_proxy=$P", "$HTTP", "", Proxy),
    ("ALL_PROXY=$P", "$HTTP", "", Proxy),
    ("all_proxy=$Q ALL_PROXY=$P", "$HTTP", "", OtherProxy),
    ("http_proxy=$Q all_proxy=$P", "$HTTP", "", OtherProxy),
    ("http_proxy= all_proxy=$P", "$HTTP", "", Proxy),
    ("http_proxy=$P", "$HTTP", "--proxy $Q", OtherProxy),
    ("http_proxy=$P", "$HTTPS", CA, Direct),
    ("https_proxy=$P", "$HTTPS", CA, Proxy),
    ("HTTPS_PROXY=$P", "$HTTPS", CA, Proxy),
    ("https_proxy=$Q HTTPS_PROXY=$P", "$HTTPS", CA, OtherProxy),
    ("HTTPS_PROXY=$Q all_proxy=$P", "$HTTPS", CA, OtherProxy),
    ("http_proxy=https://localhost:$T", "$HTTP", CA, Proxy),
    ("https_proxy=https://localhost:$T", "$HTTPS", CA, Proxy),
    ("https_proxy=https://localhost:$T", "$HTTPS", "", Refused("to the proxy")),
    ("http_proxy=$P no_proxy='localhost, 127.0.0.1'", "$HTTP", "", Direct),
    ("http_proxy=$P no_proxy=127.0.0.0/8", "$HTTP", "", Direct),
    ("http_proxy=$P no_proxy=127.1.0.0/16", "$HTTP", "", Proxy),
    ("http_proxy=$P no_proxy=localhost", "$HTTP", "", Proxy),
    ("http_proxy=$P no_proxy=127.0.0.1:$PLAIN", "$HTTP", "", Proxy),
    ("http_proxy=$P no_proxy='*'", "$HTTP", "", Direct),
    ("http_proxy=$P NO_PROXY=127.0.0.1", "$HTTP", "", Direct),
    ("http_proxy=$P NO_PROXY= no_proxy=127.0.0.1", "$HTTP", "", Direct),
    ("http_proxy=$P NO_PROXY=127.0.0.1 no_proxy=", "$HTTP", "", Direct),
    ("http_proxy=$P NO_PROXY=127.0.0.1 no_proxy=other", "$HTTP", "", Proxy),
    ("http_proxy=$P no_proxy=shop.localhost", "http://in.shop.localhost:$PLAIN", "", Direct),
    ("http_proxy=$P no_proxy=.SHOP.localhost", "http://in.shop.localhost:$PLAIN", "", Direct),
    ("http_proxy=$P no_proxy=hop.localhost", "http://in.shop.localhost:$PLAIN", "", Proxy),
    ("http_proxy=$DOWN no_proxy=::1", "http://[::1]:$PLAIN", "", Direct),
    ("http_proxy=$DOWN no_proxy=::2", "http://[::1]:$PLAIN", "", Refused("to the proxy")),
    ("https_proxy=$P no_proxy=localhost", "$HTTPS", CA, Direct),
    ("http_proxy=http://me:p%40ss@$L", "$HTTP", "", Proxy),
    ("https_proxy=me:p%40ss@$L", "$HTTPS", CA, Proxy),
    ("http_proxy=$L", "$HTTP", "", Refused("wants a login")),
    ("https_proxy=http://me:wrong@$L", "$HTTPS", CA, Refused("does not accept the login")),
    ("http_proxy=$P", "http://denied.localhost:$PLAIN", "", Refused("does not allow")),
    ("https_proxy=$P", "https://localhost:$own", "--ca-file own.pem", Refused("does not allow")),
    ("http_proxy=$P", "http://$DOWN", "", Refused("ERR_CONNECT_FAIL")),
];

/// A variable in lower case is the port of the server that has the certificate of that name.
#[rustfmt::skip]
const CERTIFICATES: &[SetUp] = &[
    ("", "$HTTPS", "", Refused("signed by nobody that is trusted")),
    ("SSL_CERT_FILE=ca.pem", "$HTTPS", "", Direct),
    ("", "$HTTPS", "--ca-file server.pem", Direct),
    ("", "https://127.0.0.1:$server", CA, Refused("is for localhost, not 127.0.0.1")),
    ("", "https://localhost:$PLAIN", CA, Refused("not TLS")),
    ("", "https://localhost:$own", "--ca-file own.pem", Direct),
    ("SSL_CERT_FILE=own.pem", "https://localhost:$own", "", Direct),
    ("", "https://localhost:$own", CA, Refused("its own if it is self-signed")),
    ("", "https://localhost:$own", "--ca-file twin.pem", Refused("another certificate")),
    ("", "https://127.0.0.1:$own", "--ca-file own.pem", Refused("is for localhost, not 127.0.0.1")),
    ("", "https://127.0.0.1:$address", "--ca-file address.pem", Direct),
    ("", "https://localhost:$address", "--ca-file address.pem", Refused("is for 127.0.0.1, not localhost")),
    ("", "https://localhost:$expired", "--ca-file expired.pem", Refused("expired at 2020-01-0")),
    ("", "https://localhost:$future", "--ca-file future.pem", Refused("not valid before 2090-01-0")),
    ("", "https://localhost:$purpose", "--ca-file purpose.pem", Refused("not meant for a server")),
    ("", "https://localhost:$authority", CA, Direct),
    ("", "https://localhost:$v1", CA, Direct),
    ("", "https://localhost:$V1_TLS12", CA, Direct),
    ("", "https://localhost:$v1", "--ca-file own.pem", Refused("signed by nobody")),
    ("", "https://localhost:$v1", "--ca-file impostor.pem", Refused("another certificate")),
    ("", "https://127.0.0.1:$v1", CA, Refused("is for localhost")),
    ("", "https://localhost:$byleaf", "--ca-file server.pem", Refused("may not issue")),
    ("", "https://in.shop.localhost:$outside", "--ca-file narrow.pem", Refused("the server's certificate")),
    ("", "https://localhost:$MUTUAL", CA, Refused("No required SSL certificate")),
    ("", "https://localhost:$MUTUAL", "--ca-file ca.pem --client-cert v1.pem --client-key v1.key", Direct),
];

const SERVERS: [&str; 10] = [
    "server",
    "own",
    "address",
    "expired",
    "future",
    "purpose",
    "authority",
    "v1",
    "byleaf",
    "outside",
];

const MAKE_CERTIFICATES: &str = r#"
    ec='-newkey ec -pkeyopt ec_paramgen_curve:P-256'
    new() { name=$1; shift; $clock openssl req -x509 -nodes -days 2 -keyout $name.key -out $name.pem "$@"; }
    v1() {
        openssl req -new -nodes -newkey rsa:2048 -subj /CN=localhost -keyout $1.key |
            openssl x509 -req -days 2 -CA $2.pem -CAkey $2.key -out $1.pem
    }
    new ca $ec -subj /CN=ca
    new impostor $ec -subj /CN=ca
    new server $ec -subj /CN=server -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
    new own -newkey rsa:2048 -subj /CN=localhost
    new twin -newkey rsa:2048 -subj /CN=localhost
    new address $ec -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1
    new purpose $ec -subj /CN=localhost -addext extendedKeyUsage=clientAuth
    new authority $ec -subj /CN=localhost -CA ca.pem -CAkey ca.key
    new narrow $ec -subj /CN=narrow -addext 'nameConstraints=critical,permitted;DNS:example.com'
    new outside $ec -subj /CN=in.shop.localhost -CA narrow.pem -CAkey narrow.key -addext basicConstraints=CA:FALSE
    v1 v1 ca
    v1 byleaf server
    clock='faketime 2020-01-02'; new expired $ec -subj /CN=localhost
    clock='faketime 2090-01-02'; new future $ec -subj /CN=localhost
    cat server.pem server.key > both.pem
    echo "me:$(openssl passwd -apr1 p@ss)" > logins
    echo '127.0.0.1 localhost in.shop.localhost denied.localhost' > hosts
    chmod 644 logins hosts
"#;

/// The `server` blocks of an nginx, with the port that it opens last. Each port is added to `variables`.
fn web_servers(ports: &mut Ports, secure: u16, variables: &mut String) -> (String, u16) {
    let mut servers = SERVERS.map(|name| (name, name, "")).to_vec();
    servers.push(("V1_TLS12", "v1", "ssl_protocols TLSv1.2;"));
    servers.push((
        "MUTUAL",
        "server",
        "ssl_client_certificate ca.pem; ssl_verify_client on;",
    ));
    let mut blocks = String::new();
    for (variable, name, extra) in servers {
        let port = if variable == "server" {
            secure
        } else {
            ports.take()
        };
        *variables += &format!("{variable}={port}; ");
        blocks += &format!(
            "server {{ listen 127.0.0.1:{port} ssl; ssl_certificate {name}.pem; ssl_certificate_key {name}.key;
               {extra} return 204; }}\n"
        );
    }
    let plain = ports.take();
    *variables += &format!(
        "PLAIN={plain}; HTTP=http://127.0.0.1:{plain}; HTTPS=https://localhost:{secure}; "
    );
    blocks += &format!("server {{ listen [::1]:{plain}; listen 127.0.0.1:{plain}; return 204; }}");
    (blocks, plain)
}

/// Like the stock rules, these allow CONNECT only to the port of HTTPS. The address that Squid connects from shows
/// which of its ports was used.
fn squid_rules(rig: &Rig, [first, second, guarded]: [u16; 3], secure: u16) -> String {
    let logins = rig.path("logins");
    format!(
        "auth_param basic program /usr/lib/squid/basic_ncsa_auth {}
        auth_param basic children 1
        acl known proxy_auth REQUIRED
        acl second localport {second}
        acl guarded localport {guarded}
        acl SSL_ports port {secure}
        acl denied dstdomain -n denied.localhost
        http_access deny CONNECT !SSL_ports
        http_access deny denied
        http_access deny guarded !known
        http_access allow all
        tcp_outgoing_address 127.0.0.3 second
        tcp_outgoing_address 127.0.0.2
        http_port 127.0.0.1:{first}
        http_port 127.0.0.1:{second}
        http_port 127.0.0.1:{guarded}",
        logins.display()
    )
}

/// The way by which the request for `path` reached nginx.
fn way_of(rig: &Rig, path: &str) -> Way {
    let mut client = None;
    wait_for(|| {
        let log = rig.read("seen.log");
        let mut lines = log.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        client = lines
            .find(|words| words[0] == path)
            .map(|words| words[1].to_owned());
        client.is_some()
    });
    match client.as_deref() {
        Some("127.0.0.2") => Proxy,
        Some("127.0.0.3") => OtherProxy,
        _ => Direct,
    }
}

/// Runs a set-up through both programs, and returns how each differs from what is expected.
fn differences(rig: &Rig, variables: &str, row: usize, set_up: &SetUp) -> Vec<String> {
    let (environment, url, flags, expected) = *set_up;
    let mut curl_flags = flags
        .replace("--ca-file", "--cacert")
        .replace("--client-", "--");
    if flags == CA {
        curl_flags += " --proxy-cacert ca.pem";
    }
    let spool = format!(
        "spool enqueue -q q{row} -d 1; {environment} spool forward -q q{row} {flags} --to \"{url}/spool{row}\""
    );
    let curl = format!("{environment} curl -gfsS -d 1 {curl_flags} \"{url}/curl{row}\"");
    let mut found = Vec::new();
    for (program, line) in [("curl", curl), ("spool", spool)] {
        let ran = rig.sh(&format!("{variables}{line}"));
        let is_right = match expected {
            Refused(_) if program == "curl" => ran.code != Some(0),
            Refused(words) => ran.code == Some(75) && ran.err.contains(words),
            way => ran.code == Some(0) && way_of(rig, &format!("/{program}{row}")) == way,
        };
        if !is_right {
            found.push(format!(
                "{program}, {set_up:?}: exit {:?}, {}",
                ran.code, ran.err
            ));
        }
    }
    found
}

#[test]
#[ignore = "needs curl, squid, nginx, haproxy, openssl, faketime and IPv6 on loopback"]
fn every_set_up_connects_as_curl_does() {
    let rig = Rig::new();
    rig.sh(MAKE_CERTIFICATES).exits(0);
    let mut ports = Ports::default();
    let [secure, first, second, guarded, behind_tls, down] = [(); 6].map(|()| ports.take());
    let mut variables = format!(
        "P=127.0.0.1:{first}; Q=127.0.0.1:{second}; L=127.0.0.1:{guarded}; T={behind_tls}; DOWN=127.0.0.1:{down}; "
    );
    let (servers, last_port) = web_servers(&mut ports, secure, &mut variables);
    let _nginx = start_web_server(&rig, last_port, &servers);
    let _squid = Squid::start(
        &rig,
        guarded,
        &squid_rules(&rig, [first, second, guarded], secure),
    );
    let front = format!(
        "listen front\n mode tcp\n bind 127.0.0.1:{behind_tls} ssl crt both.pem\n server squid 127.0.0.1:{first}"
    );
    let _haproxy = start_haproxy(&rig, behind_tls, &front);

    let mut found = Vec::new();
    for (row, set_up) in PROXIES.iter().chain(CERTIFICATES).enumerate() {
        found.extend(differences(&rig, &variables, row, set_up));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}
