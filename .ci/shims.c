/* What the standard library needs on two test platforms, and Debian's packages lack. */

#ifdef _WIN32
#include <windows.h>

BOOLEAN NTAPI SystemFunction036(PVOID bytes, ULONG count);

/* Wine 8 has no bcryptprimitives.dll. */
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T count) { return SystemFunction036(bytes, count); }
#else
#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>

/* GCC's unwinder refers to these only weakly, which does not bring them into a static program. */
void *const for_the_unwinder[] = {pthread_once, pthread_mutex_lock, pthread_mutex_unlock};

struct found { unsigned long long flags; void *start, *end, *link_map, *eh_frame_hdr; };

static int in_program(struct dl_phdr_info *program, size_t size, void *found) {
    for (int index = 0; index < program->dlpi_phnum; index++)
        if (program->dlpi_phdr[index].p_type == PT_GNU_EH_FRAME)
            ((struct found *)found)->eh_frame_hdr = (void *)(program->dlpi_addr + program->dlpi_phdr[index].p_vaddr);
    return 1;
}

/* GCC's unwinder asks glibc for this. A static program is one module. */
int _dl_find_object(void *address, struct found *found) { return dl_iterate_phdr(in_program, found) ? 0 : -1; }
#endif
