//! The bytes in `docs/protocol.md`, played to a broker.

use crate::support::{Broker, PATIENCE};
use std::io::{Read, Write};
use std::net::TcpStream;

#[test]
fn the_protocols_worked_example_is_what_a_broker_says() {
    let broker = Broker::start();
    let mut socket = TcpStream::connect(broker.addr()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let (_, example) = include_str!("../../docs/protocol.md").split_once("```text\n").unwrap();
    for line in example.lines().take_while(|line| *line != "```").filter(|line| !line.is_empty()) {
        let words = line.split_whitespace().skip(1).take_while(|word| *word != "#");
        let bytes = words.map(|word| (word != "??").then(|| u8::from_str_radix(word, 16).unwrap()));
        if line.starts_with('>') {
            socket.write_all(&Vec::from_iter(bytes.flatten())).unwrap();
        } else {
            for expected in bytes {
                let mut byte = [0];
                socket.read_exact(&mut byte).unwrap();
                assert!(expected.is_none_or(|expected| byte == [expected]), "{byte:02x?} in: {line}");
            }
        }
    }
    assert_eq!(broker.bodies("t"), ["hi"]);
}
