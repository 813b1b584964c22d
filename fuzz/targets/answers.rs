#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    binspool_fuzz::answers::check(input);
});
