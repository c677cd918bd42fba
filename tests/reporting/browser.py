from selenium.webdriver.support.ui import WebDriverWait


def get_texts(page, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)"
    return page.execute_script(script, selector)


def get_plotted_values(page, plot_id, trace_name):
    """Return the x and y values of one trace of the figure in the element `plot_id`."""
    script = """
        const trace = document.getElementById(arguments[0]).data.find(trace => trace.name === arguments[1]);
        return [trace.x, trace.y];
    """
    return page.execute_script(script, plot_id, trace_name)


def wait_until(page, condition):
    return WebDriverWait(page, 60, poll_frequency=0.05).until(lambda _: condition())
