/* Rust's source of randomness, which Windows 10 has and Wine 8.0 lacks. */

#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *out, SIZE_T bytes) { return RtlGenRandom(out, bytes); }
