/* A Windows program that has a file open, as a logger does.
 *
 * Usage: hold PATH shared|alone. It says "open", adds its standard input to the file, and closes the file
 * when that ends. Others may read a shared file meanwhile. */

#include <stdio.h>
#include <string.h>
#include <windows.h>

int main(int count, char **words) {
    if (count != 3) return 2;
    DWORD share = strcmp(words[2], "shared") ? 0 : FILE_SHARE_READ, got, put;
    HANDLE file = CreateFileA(words[1], GENERIC_WRITE, share, NULL, OPEN_ALWAYS, 0, NULL);
    if (file == INVALID_HANDLE_VALUE) return 1;
    SetFilePointer(file, 0, NULL, FILE_END);
    puts("open");
    fflush(stdout);
    char bytes[4096];
    while (ReadFile(GetStdHandle(STD_INPUT_HANDLE), bytes, sizeof bytes, &got, NULL) && got)
        if (!WriteFile(file, bytes, got, &put, NULL)) return 1;
    return 0;
}
