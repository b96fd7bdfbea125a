#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ryarn_hadoop_wire::fuzz::credentials(bytes);
});
